/* The work on rows of pixels, each of which has four bytes: red, green, blue and a spare one.
 * A part of frames.c. */

#define INLINE static inline __attribute__((always_inline))

typedef uint8_t bytes4 __attribute__((vector_size(4)));
typedef int32_t pixel __attribute__((vector_size(16)));

INLINE pixel load(const uint8_t *at) {
  bytes4 bytes;
  __builtin_memcpy(&bytes, at, sizeof bytes);
  return __builtin_convertvector(bytes, pixel);
}

INLINE void store(uint8_t *at, pixel value) {
#if __clang_major__ >= 14
  value = __builtin_elementwise_max(value, (pixel){0});
  value = __builtin_elementwise_min(value, (pixel){255, 255, 255, 255});
#else
  value &= value > 0;
  value |= value > 255;
#endif
  bytes4 bytes = __builtin_convertvector(value, bytes4);
  __builtin_memcpy(at, &bytes, sizeof bytes);
}

INLINE uint8_t level(int16_t value) { return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value); }

/* JPEG's full-range BT.601, which Android's cameras deliver. The factors have 16 bits. */
INLINE void colour(uint8_t *out, int luma, int u, int v) {
  u -= 128, v -= 128;
  out[0] = level((int16_t)(luma + ((91881 * v + 32768) >> 16)));
  out[1] = level((int16_t)(luma + ((32768 - 22554 * u - 46802 * v) >> 16)));
  out[2] = level((int16_t)(luma + ((116130 * u + 32768) >> 16)));
  out[3] = 0;
}

INLINE void colour_pairs(uint8_t *restrict out, const uint8_t *y, const uint8_t *u,
                         const uint8_t *v, size_t stride, size_t pairs) {
  for (size_t n = 0; n < pairs; n++) {
    colour(out + 8 * n, y[2 * n], u[n * stride], v[n * stride]);
    colour(out + 8 * n + 4, y[2 * n + 1], u[n * stride], v[n * stride]);
  }
}

INLINE const uint8_t *sample(const mlx_plane *plane, int row, int column) {
  return (const uint8_t *)plane->data + (size_t)row * (size_t)plane->row_stride +
         (size_t)column * (size_t)plane->pixel_stride;
}

static void convert_yuv(uint8_t *out, const mlx_plane *planes, int row, int low, int high) {
  const mlx_plane *y = planes, *u = planes + 1, *v = planes + 2;
  /* Planar and interleaved chroma, each with a loop that the compiler vectorizes. */
  int is_usual = y->pixel_stride == 1 && u->pixel_stride == v->pixel_stride && u->pixel_stride <= 2;
  for (int x = low, done; x < high; x += done, out += 4 * done) {
    const uint8_t *luma = sample(y, row, x);
    const uint8_t *blue = sample(u, row / 2, x / 2), *red = sample(v, row / 2, x / 2);
    int pairs = is_usual && x % 2 == 0 ? (high - x) / 2 : 0;
    if (!pairs)
      colour(out, *luma, *blue, *red);
    else if (u->pixel_stride == 1)
      colour_pairs(out, luma, blue, red, 1, (size_t)pairs);
    else
      colour_pairs(out, luma, blue, red, 2, (size_t)pairs);
    done = larger(2 * pairs, 1);
  }
}

/* Returns a row's pixels from `low` up to `high`: in the frame itself if it can, or else in `out`. */
static const uint8_t *read_row(uint8_t *out, const mlx_frame *frame, int is_grey, int row, int low,
                               int high) {
  const uint8_t *pixels = out;
  if (frame->format == MLX_YUV)
    convert_yuv(out, frame->planes, row, low, high);
  else if (frame->planes->pixel_stride == 4)
    pixels = sample(frame->planes, row, low);
  else
    for (int x = low; x < high; x++)
      __builtin_memcpy(out + 4 * (x - low), sample(frame->planes, row, x), 4);
  if (!is_grey) return pixels;
  for (int n = 0; n < 4 * (high - low); n += 4) /* As Pillow's convert("L"). */
    out[n] =
        (uint8_t)((19595 * pixels[n] + 38470 * pixels[n + 1] + 7471 * pixels[n + 2] + 32768) >> 16);
  return out;
}

/* `pixels` start at `across->low`. */
static void filter_along(uint8_t *restrict out, const uint8_t *pixels, const axis *across) {
  const int32_t *weights = across->weights;
  for (int n = 0; n < across->count; n++, weights += across->most_taps) {
    const uint8_t *first = pixels + 4 * (across->starts[n] - across->low);
    pixel sum = (pixel){0} + (1 << (PILLOW_BITS - 1)), other = {0};
    size_t taps = (size_t)across->taps[n], tap = 0;
    for (; tap + 2 <= taps; tap += 2) {
      sum += load(first + 4 * tap) * weights[tap];
      other += load(first + 4 * tap + 4) * weights[tap + 1];
    }
    if (tap < taps) sum += load(first + 4 * tap) * weights[tap];
    store(out + 4 * n, (sum + other) >> PILLOW_BITS);
  }
}

static void filter_between(uint8_t *restrict out, const uint8_t *const *rows,
                           const int32_t *weights, int taps, int count) {
  int x = 0;
  for (; x + 4 <= count; x += 4) {
    pixel a = (pixel){0} + (1 << (PILLOW_BITS - 1)), b = a, c = a, d = a;
    for (int tap = 0; tap < taps; tap++) {
      const uint8_t *at = rows[tap] + 4 * x;
      a += load(at) * weights[tap], b += load(at + 4) * weights[tap];
      c += load(at + 8) * weights[tap], d += load(at + 12) * weights[tap];
    }
    store(out + 4 * x, a >> PILLOW_BITS), store(out + 4 * x + 4, b >> PILLOW_BITS);
    store(out + 4 * x + 8, c >> PILLOW_BITS), store(out + 4 * x + 12, d >> PILLOW_BITS);
  }
  for (; x < count; x++) {
    pixel sum = (pixel){0} + (1 << (PILLOW_BITS - 1));
    for (int tap = 0; tap < taps; tap++) sum += load(rows[tap] + 4 * x) * weights[tap];
    store(out + 4 * x, sum >> PILLOW_BITS);
  }
}

/* OpenCV blends the upright frame's columns and then its rows, and drops bits after each. */
INLINE pixel blend(pixel a, pixel b, pixel c, pixel d, const int32_t *first,
                   const int32_t *second) {
  pixel one = (a * first[0] + b * first[1]) >> 4, other = (c * first[0] + d * first[1]) >> 4;
  return ((one * second[0] >> 16) + (other * second[1] >> 16) + 2) >> 2;
}

static void blend_rows(uint8_t *restrict out, const uint8_t *above, const uint8_t *below,
                       const int32_t *weights, const axis *across, int is_turned) {
  for (int n = 0; n < across->count; n++) {
    int left = 4 * (across->starts[n] - across->low), right = left + 4 * (across->taps[n] - 1);
    pixel a = load(above + left), b = load(above + right);
    pixel c = load(below + left), d = load(below + right);
    const int32_t *own = across->weights + 2 * n;
    store(out + 4 * n, is_turned ? blend(a, c, b, d, weights, own) : blend(a, b, c, d, own, weights));
  }
}

static void write_row(uint8_t *restrict to, ptrdiff_t step, const uint8_t *pixels, int count,
                      int channels) {
  if (channels == 1)
    for (ptrdiff_t n = 0; n < count; n++) to[n * step] = pixels[4 * n];
  else
    for (ptrdiff_t n = 0; n < count; n++) __builtin_memcpy(to + n * step, pixels + 4 * n, 3);
}
