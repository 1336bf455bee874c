#include "selection.h"

#include "driver.h"

/* An overlap is compared with a threshold, so it must round as the source's does. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

typedef __INT64_TYPE__ int64;
#define HIGHEST __INT64_MAX__

static int count_at(const void *place) { return (int)*(const int64 *)place; }

static void clear(int64 *values, int first, int end) {
    __builtin_memset(values + first, 0, (mlx_size)(end - first) * sizeof *values);
}

/* Pointers: nothing, a condition, the status with which the run ends unless it holds. */
int mlx_require(void *const *p, void *scratch, int first, int end) {
    (void)scratch, (void)first, (void)end;
    return *(const unsigned char *)p[1] ? MLX_OK : *(const int *)p[2];
}

/* Pointers: the places of the set flags, their count; flags, their number. */
int mlx_positions(void *const *p, void *scratch, int first, int end) {
    (void)scratch, (void)first, (void)end;
    int64 *places = p[0];
    const unsigned char *flags = p[2];
    int length = *(const int *)p[3], count = 0;
    for (int n = 0; n < length; n++) {
        places[count] = n;
        count += flags[n] != 0;
    }
    clear(places, count, length);
    *(int64 *)p[1] = count;
    return 0;
}

/* ---- Ranking: a heap of entries, whose root has the highest key, and then the lowest place. ---- */

typedef struct {
    int64 key, place;
} entry;

/* Integers in the order of the floats. Both zeros are equal, and NaN is the highest. */
static int64 key_of_float32(float value) {
    __INT32_TYPE__ bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    int64 size = bits & 0x7fffffff;
    return size > 0x7f800000 ? HIGHEST : bits < 0 ? -size : size;
}

static int64 key_of_float64(double value) {
    int64 bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    int64 size = bits & HIGHEST;
    return size > 0x7ff0000000000000 ? HIGHEST : bits < 0 ? -size : size;
}

static int precedes(entry a, entry b) {
    return (a.key > b.key) | ((a.key == b.key) & (a.place < b.place));
}

static void sink(entry *heap, int size, int at, entry moved) {
    for (int child; (child = 2 * at + 1) < size; at = child) {
        if (child + 1 < size) child += precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], moved)) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static void make_heap(entry *heap, int size) {
    for (int at = size / 2; at--;) sink(heap, size, at, heap[at]);
}

/* The heap then has one entry fewer. */
static int take_root(entry *heap, int size) {
    int place = (int)heap->place;
    sink(heap, size - 1, 0, heap[size - 1]);
    return place;
}

enum { FLOAT32, FLOAT64, INT64 };
typedef struct {
    int type, largest, length, most;
} ranking;

/* Pointers: places; rows of values, the count in a row, how many to take, a ranking.
 * A task is a row. The scratch space has an entry for each of its values. */
int mlx_best(void *const *p, void *scratch, int first, int end) {
    const ranking *sizes = p[4];
    entry *heap = scratch;
    int count = count_at(p[2]), wanted = count_at(p[3]);
    for (int row = first; row < end; row++) {
        for (int n = 0, at = row * sizes->length; n < count; n++, at++) {
            int64 key = sizes->type == FLOAT32   ? key_of_float32(((const float *)p[1])[at])
                        : sizes->type == FLOAT64 ? key_of_float64(((const double *)p[1])[at])
                                                 : ((const int64 *)p[1])[at];
            heap[n] = (entry){sizes->largest ? key : ~key, n};
        }
        make_heap(heap, count);
        int64 *places = (int64 *)p[0] + row * sizes->most;
        for (int n = 0; n < wanted; n++) places[n] = take_root(heap, count - n);
        clear(places, wanted, sizes->most);
    }
    return 0;
}

/* ---- NonMaxSuppression ---- */

enum { LANES = 8 };

typedef struct {
    float low[2], high[2], area;
} box;

/* The boxes that are kept, laid out for vectors. Unused lanes are empty boxes. */
typedef struct {
    float low[2][LANES], high[2][LANES], area[LANES];
} box_group;

static box box_at(const float *given, int is_centered) {
    box own;
    for (int axis = 0; axis < 2; axis++) {
        float a = given[axis], b = given[axis + 2];
        own.low[axis] = is_centered ? a - b / 2 : a >= b ? b : a;
        own.high[axis] = is_centered ? a + b / 2 : a >= b ? a : b;
    }
    own.area = (own.high[0] - own.low[0]) * (own.high[1] - own.low[1]);
    return own;
}

static inline float shared_length(const box_group *group, int lane, const box *own, int axis) {
    float low = group->low[axis][lane], high = group->high[axis][lane];
    return (high < own->high[axis] ? high : own->high[axis]) -
           (low > own->low[axis] ? low : own->low[axis]);
}

static int overlaps(const box_group *group, const box *own, float threshold) {
    int found = 0;
    for (int lane = 0; lane < LANES; lane++) {
        float a = shared_length(group, lane, own, 0), b = shared_length(group, lane, own, 1);
        float shared = a * b, whole = own->area + group->area[lane] - shared;
        found |= (a > 0) & (b > 0) & (shared / whole > threshold);
    }
    return found;
}

static void keep(box_group *groups, int number, const box *own) {
    box_group *group = groups + number / LANES;
    int lane = number % LANES;
    if (!lane) __builtin_memset(group, 0, sizeof *group);
    for (int axis = 0; axis < 2; axis++)
        group->low[axis][lane] = own->low[axis], group->high[axis][lane] = own->high[axis];
    group->area[lane] = own->area;
}

typedef struct {
    int images, classes, length, rows, is_centered, has_least_score;
} suppression;

/* Pointers: rows of (image, class, box), their count; boxes, scores, the count of boxes, the most
 * for each class, the overlap, the least score, a suppression. It stops when the rows are full.
 * The scratch space has an entry for each box, and then the groups for one class. */
int mlx_suppress(void *const *p, void *scratch, int first, int end) {
    (void)first, (void)end;
    const suppression *sizes = p[8];
    int64 *rows = p[0];
    entry *heap = scratch;
    box_group *groups = (box_group *)(heap + sizes->length);
    int count = count_at(p[4]), most = count_at(p[5]), total = 0;
    float overlap = *(const float *)p[6], least = *(const float *)p[7];
    if (!(overlap >= 0 && overlap <= 1)) return MLX_INDEX_OUT_OF_RANGE;
    for (int list = 0; list < sizes->images * sizes->classes && total < sizes->rows; list++) {
        int image = list / sizes->classes, left = 0;
        const float *boxes = (const float *)p[2] + image * sizes->length * 4;
        const float *scores = (const float *)p[3] + list * sizes->length;
        for (int n = 0; n < count; n++)
            if (!sizes->has_least_score || scores[n] > least)
                heap[left++] = (entry){key_of_float32(scores[n]), n};
        make_heap(heap, left);
        for (int kept = 0; left && kept < most && total < sizes->rows; left--) {
            int place = take_root(heap, left), at = 0;
            box own = box_at(boxes + place * 4, sizes->is_centered);
            while (at < kept && !overlaps(groups + at / LANES, &own, overlap)) at += LANES;
            if (at < kept) continue;
            keep(groups, kept++, &own);
            int64 *row = rows + 3 * total++;
            row[0] = image, row[1] = list % sizes->classes, row[2] = place;
        }
    }
    clear(rows, 3 * total, 3 * sizes->rows);
    *(int64 *)p[1] = total;
    return 0;
}

/* ---- RoiAlign ---- */

typedef struct {
    int channels, size[2], bins[2], samples, is_half_pixel, takes_largest;
    float scale;
} alignment;

/* One axis of a region. */
typedef struct {
    float start, bin;
    int samples, size;
} span;

static span span_of(const alignment *sizes, int axis, float from, float to) {
    float shift = sizes->is_half_pixel ? 0.5f : 0;
    float start = from * sizes->scale - shift, length = to * sizes->scale - shift - start;
    if (!sizes->is_half_pixel && length < 1) length = 1;
    span own = {start, length / (float)sizes->bins[axis], sizes->samples, sizes->size[axis]};
    if (!own.samples && !(own.bin <= 0)) {
        own.samples = own.bin < 0x1p30f ? (int)own.bin : 1;
        own.samples += own.bin < 0x1p30f && (float)own.samples < own.bin;
    }
    return own;
}

static float sample_at(const span *own, int bin, int n) {
    return own->start + (float)bin * own->bin + ((float)n + 0.5f) * own->bin / (float)own->samples;
}

/* Samples before the image add nothing, and a region far larger than it has billions of them. */
static int first_sample(const span *own, int bin) {
    int low = 0, high = own->bin > 0 ? own->samples : 0;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (sample_at(own, bin, middle) < -1)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The two pixels beside a sample on one axis, and their weights. */
typedef struct {
    int pixel[2];
    float weight[2];
} sample;

/* Moves `*n` on to the bin's next sample in the image, and returns 0 if there is none. */
static int next_sample(const span *own, int bin, int *n, sample *found) {
    for (; *n < own->samples; ++*n) {
        float at = sample_at(own, bin, *n), last = (float)(own->size - 1);
        if (at > (float)own->size && own->bin > 0) return 0;
        if (at < -1 || at > (float)own->size) continue;
        at = at < 0 ? 0 : at > last ? last : at;
        int low = at > 0 ? (int)at : 0;
        float part = at - (float)low;
        *found = (sample){{low, low + (low < own->size - 1)}, {1 - part, part}};
        return 1;
    }
    return 0;
}

static float larger(float a, float b) { return a < b ? b : a; }

static void pool_bin(float *restrict out, const float *restrict image, const alignment *sizes,
                     const span *down, const span *across, int row, int column) {
    int channels = sizes->channels, first_column = first_sample(across, column);
    int64 inside = 0, all = (int64)down->samples * across->samples;
    sample y, x;
    for (int c = 0; c < channels; c++) out[c] = sizes->takes_largest ? -__builtin_inff() : 0;
    for (int i = first_sample(down, row); next_sample(down, row, &i, &y); i++)
        for (int j = first_column; next_sample(across, column, &j, &x); j++, inside++) {
            const float *v[4];
            float w[4];
            for (int n = 0; n < 4; n++) {
                v[n] = image + (y.pixel[n / 2] * across->size + x.pixel[n % 2]) * channels;
                w[n] = y.weight[n / 2] * x.weight[n % 2];
            }
            if (sizes->takes_largest) /* Of the weighted corners, as ONNX defines it. */
                for (int c = 0; c < channels; c++)
                    out[c] = larger(out[c], larger(larger(w[0] * v[0][c], w[1] * v[1][c]),
                                                   larger(w[2] * v[2][c], w[3] * v[3][c])));
            else
                for (int c = 0; c < channels; c++)
                    out[c] += w[0] * v[0][c] + w[1] * v[1][c] + w[2] * v[2][c] + w[3] * v[3][c];
        }
    if (!sizes->takes_largest && all)
        for (int c = 0; c < channels; c++) out[c] /= (float)down->samples * (float)across->samples;
    else if (inside < all || !all) /* A sample outside the image is 0. */
        for (int c = 0; c < channels; c++) out[c] = larger(out[c], 0);
}

/* Pointers: results; images, regions (x1, y1, x2, y2), each one's image as a checked int32, their
 * count, an alignment. Channels come last in the results and the images. A task is a region. */
int mlx_align_regions(void *const *p, void *scratch, int first, int end) {
    (void)scratch;
    const alignment *sizes = p[5];
    int count = count_at(p[4]), each = sizes->bins[0] * sizes->bins[1] * sizes->channels;
    for (int n = first; n < end; n++) {
        float *out = (float *)p[0] + n * each;
        if (n >= count) {
            __builtin_memset(out, 0, (mlx_size)each * sizeof *out);
            continue;
        }
        const float *region = (const float *)p[2] + 4 * n, *image = p[1];
        image += ((const int *)p[3])[n] * sizes->size[0] * sizes->size[1] * sizes->channels;
        span down = span_of(sizes, 0, region[1], region[3]);
        span across = span_of(sizes, 1, region[0], region[2]);
        for (int row = 0; row < sizes->bins[0]; row++)
            for (int column = 0; column < sizes->bins[1]; column++, out += sizes->channels)
                pool_bin(out, image, sizes, &down, &across, row, column);
    }
    return 0;
}
