/* Where a frame's pixels go, and with which weights. A part of frames.c. */

double sin(double);
double rint(double);

enum { PILLOW_BITS = 22, OPENCV_ONE = 2048 };

/* One axis of the upright frame. */
typedef struct {
  int source, resized; /* Its length before and after resizing. */
  int offset;          /* Where the model's image starts in the resized frame. */
  int first, count;    /* The pixels of the resized frame that are in the model's image. */
} extent;

/* The same along the frame's memory, which may run the other way. */
typedef struct {
  int count, most_taps;
  int is_copy;      /* Each result is one pixel, the next after the last. */
  int low, high;    /* The pixels that any result takes. */
  ptrdiff_t step;   /* From one result to the next, in the image's bytes. */
  int32_t *starts;  /* For each result: its first pixel, */
  int32_t *taps;    /* how many it takes, */
  int32_t *weights; /* and `most_taps` places for their weights. */
} axis;

static int smaller(int a, int b) { return a < b ? a : b; }
static int larger(int a, int b) { return a > b ? a : b; }

static int resized_length(const mlx_resizing *plan, const int *source, int n) {
  const int *target = plan->target;
  if (plan->rule == MLX_STRETCH) return target[n];
  if (plan->rule == MLX_SHORTEST)
    return (int)((int64_t)smaller(target[0], target[1]) * source[n] /
                 smaller(source[0], source[1]));
  const int *over = plan->rule == MLX_COVER ? source : target;
  const int *under = plan->rule == MLX_COVER ? target : source;
  double down = (double)over[0] / under[0], across = (double)over[1] / under[1];
  double ratio = down < across ? down : across;
  return larger((int)rint(plan->rule == MLX_COVER ? source[n] / ratio : source[n] * ratio), 1);
}

/* Sets the vertical extent, and then the horizontal one. */
static void measure(const mlx_resizing *plan, const mlx_frame *frame, extent *extents) {
  int is_turned = frame->rotation % 180 != 0;
  int source[] = {is_turned ? frame->width : frame->height,
                  is_turned ? frame->height : frame->width};
  for (int n = 0; n < 2; n++) {
    int resized = resized_length(plan, source, n), excess = resized - plan->size[n];
    int offset = plan->cuts_to_even && excess > 0 ? (int)rint(excess / 2.0) : excess / 2;
    extents[n] =
        (extent){source[n], resized, offset, larger(offset, 0), smaller(resized, plan->size[n])};
  }
}

static double scale_of(extent along) { return (double)along.source / along.resized; }

/* How far an antialiasing filter reaches, in the frame's pixels. */
static double reach_of(mlx_filter filter, extent along) {
  double radius = filter == MLX_BILINEAR ? 1 : filter == MLX_BICUBIC ? 2 : 3;
  return scale_of(along) > 1 ? radius * scale_of(along) : radius;
}

static int most_taps(mlx_filter filter, extent along) {
  if (filter == MLX_OPENCV) return 2;
  if (filter == MLX_NEAREST || along.source == along.resized) return 1;
  return smaller((int)(2 * reach_of(filter, along)) + 2, along.source);
}

static double sinc(double x) {
  x *= 3.14159265358979323846;
  return x == 0 ? 1 : sin(x) / x;
}

static double response(mlx_filter filter, double x) {
  x = x < 0 ? -x : x;
  if (filter == MLX_BILINEAR) return x < 1 ? 1 - x : 0;
  if (filter == MLX_LANCZOS) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  if (x < 1) return (1 - x) * (1 + x - 1.5 * x * x);
  return x < 2 ? 0.5 * (1 - x) * (2 - x) * (2 - x) : 0;
}

/* Sets the first pixel and the weights for the resized pixel `place`; returns how many it takes. */
static int weigh(mlx_filter filter, extent along, int place, int32_t *start, int32_t *weights) {
  int64_t twice_centre = (2 * (int64_t)place + 1) * along.source;
  int64_t twice_resized = 2 * (int64_t)along.resized;
  if (filter == MLX_OPENCV) {
    double centre = (float)((double)(twice_centre - along.resized) / (double)twice_resized);
    int before = (int)(centre + 1) - 1;
    weights[1] = (int32_t)rint((centre - before) * OPENCV_ONE);
    weights[0] = OPENCV_ONE - weights[1];
    *start = larger(before, 0);
    return smaller(before + 1, along.source - 1) - *start + 1; /* At an edge, one pixel twice. */
  }
  if (filter == MLX_NEAREST || along.source == along.resized) {
    *start = (int32_t)(twice_centre / twice_resized);
    weights[0] = 1 << PILLOW_BITS;
    return 1;
  }
  double scale = scale_of(along), centre = (place + 0.5) * scale, reach = reach_of(filter, along);
  double unit = scale > 1 ? 1 / scale : 1, total = 0;
  int first = *start = larger((int)(centre - reach + 0.5), 0);
  int taps = smaller((int)(centre + reach + 0.5), along.source) - first;
  for (int n = 0; n < taps; n++) total += response(filter, (first + n - centre + 0.5) * unit);
  for (int n = 0; n < taps; n++) {
    double share = response(filter, (first + n - centre + 0.5) * unit) / total;
    weights[n] = (int32_t)(share * (1 << PILLOW_BITS) + (share < 0 ? -0.5 : 0.5));
  }
  return taps;
}

static void fill_axis(axis *own, mlx_filter filter, extent along, int is_reversed) {
  own->low = along.source, own->high = 0;
  for (int n = 0; n < own->count; n++) {
    int32_t start, *weights = own->weights + (size_t)n * (size_t)own->most_taps;
    int place = along.first + (is_reversed ? own->count - 1 - n : n);
    int taps = own->taps[n] = weigh(filter, along, place, &start, weights);
    own->starts[n] = start = is_reversed ? along.source - start - taps : start;
    own->low = smaller(own->low, start), own->high = larger(own->high, start + taps);
    int last = is_reversed ? (filter == MLX_OPENCV ? 1 : taps - 1) : 0;
    for (int first = 0; first < last; first++, last--) {
      int32_t kept = weights[first];
      weights[first] = weights[last], weights[last] = kept;
    }
  }
}
