#include "forest.h"

#if defined(__AVX512BW__)
#define LANES 64
#elif defined(__AVX2__)
#define LANES 32
#else
#define LANES 16
#endif

enum {
    SCANNED_ROWS = 128, /* This and the next are also in forests.py. */
    LIMITS_PER_PLANE = 255,
    WALKED_ROWS = 256, /* A byte numbers them. */
    VECTORS = SCANNED_ROWS / LANES,
    WALKS = 16,
    SEARCHES = 8,
    TREES_PER_SUM = 4,
};

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef unsigned char byte;
typedef signed char bytes __attribute__((vector_size(LANES), may_alias));
typedef double loose_double __attribute__((aligned(4), may_alias));
typedef float loose_float __attribute__((may_alias));

typedef struct {
    mlx_u32 rows, task_rows, columns, trees, targets;
    mlx_u32 width;     /* The values in a leaf, which go to consecutive targets. */
    mlx_u32 symmetric; /* A tree has one node for each level, which gives a bit of the leaf. */
    mlx_u32 large;     /* Some tree has too many leaves to scan. */
    mlx_u32 binned_columns;
} forest;

typedef struct {
    mlx_u32 node, node_count, leaf, target; /* The first of each. A walk starts at `node`. */
} tree;

/* The limit follows, in the type of x. In a leaf it is infinite, and `next` is the node itself and
 * the leaf's number. In a symmetric tree `next` is 0 and the level's bit. */
typedef struct {
    mlx_u32 column, next[2];
} walk_node;

/* A tree's leaves are numbered from the left. `first` is the leftmost below this node, and `step`
 * leads from there to the leftmost below its right child. */
typedef struct {
    mlx_u32 plane;
    signed char bin, first, step, unused;
} scan_node;

typedef struct {
    mlx_u32 column, levels, planes;
} binned_column;

typedef struct {
    double *sums;
    const byte *x;
    const forest *forest;
    const tree *trees;
    const double *values;
    const void *nodes;
    mlx_u32 rows;
} block;

/* `size` is that of x's type, and a constant wherever these are inlined. */
INLINE mlx_u32 is_above(mlx_size size, const void *x, mlx_size i, const void *limits, mlx_size j) {
    if (size == 4) return ((const loose_float *)x)[i] > ((const loose_float *)limits)[j];
    return ((const loose_double *)x)[i] > ((const loose_double *)limits)[j];
}

INLINE const walk_node *node_at(mlx_size size, const void *nodes, mlx_u32 number) {
    return (const walk_node *)((const byte *)nodes + number * (sizeof(walk_node) + size));
}

INLINE mlx_u32 follow(mlx_size size, const walk_node *node, const byte *row) {
    return node->next[is_above(size, row, node->column, node + 1, 0)];
}

INLINE void add_leaf(const block *b, mlx_u32 row, mlx_u32 target, mlx_u32 leaf) {
    mlx_size width = b->forest->width;
    double *restrict sums = b->sums + (mlx_size)row * b->forest->targets + target;
    const double *restrict values = b->values + leaf * width;
    if (width == 1)
        *sums += *values;
    else
        for (mlx_size n = 0; n < width; n++) sums[n] += values[n];
}

/* Several walks advance together, so that each one's loads overlap the others'. They are the rows
 * in one tree, which then stays in the cache; or, for a single row, consecutive trees. */
INLINE void walk(mlx_size size, const block *b) {
    mlx_size row_bytes = b->forest->columns * size;
    const tree *next = b->trees, *end = next + b->forest->trees;
    for (mlx_u32 row = 0; next < end;) {
        mlx_u32 at[WALKS], rows[WALKS], targets[WALKS], count = 0, moved;
        const byte *x[WALKS];
        for (; count < WALKS && next < end; count++) {
            at[count] = next->node, targets[count] = next->target;
            rows[count] = row, x[count] = b->x + row * row_bytes;
            if (++row == b->rows) row = 0, next++;
        }
        for (mlx_u32 n = count; n < WALKS; n++) at[n] = at[0], x[n] = x[0];
        do {
            moved = 0;
            UNROLLED for (int n = 0; n < WALKS; n++) {
                mlx_u32 child = follow(size, node_at(size, b->nodes, at[n]), x[n]);
                moved |= child ^ at[n];
                at[n] = child;
            }
        } while (moved);
        for (mlx_u32 n = 0; n < count; n++)
            add_leaf(b, rows[n], targets[n], node_at(size, b->nodes, at[n])->next[1]);
    }
}

/* In a large tree the paths differ in length, and most nodes are not in the cache. So all rows take
 * one step in turn, each fetching its next node, and those that have reached a leaf drop out. */
INLINE void walk_large(mlx_size size, const block *b) {
    mlx_size row_bytes = b->forest->columns * size;
    for (const tree *own = b->trees; own < b->trees + b->forest->trees; own++) {
        mlx_u32 at[WALKED_ROWS];
        byte going[WALKED_ROWS];
        for (mlx_u32 row = 0; row < b->rows; row++) at[row] = own->node, going[row] = (byte)row;
        for (mlx_size left = b->rows, kept; left; left = kept) {
            kept = 0;
            for (mlx_size n = 0; n < left; n++) {
                mlx_size row = going[n];
                mlx_u32 node = at[row];
                mlx_u32 child = follow(size, node_at(size, b->nodes, node), b->x + row * row_bytes);
                __builtin_prefetch(node_at(size, b->nodes, child));
                at[row] = child, going[kept] = (byte)row;
                kept += child != node;
            }
        }
        for (mlx_u32 row = 0; row < b->rows; row++)
            add_leaf(b, row, own->target, node_at(size, b->nodes, at[row])->next[1]);
    }
}

INLINE void walk_symmetric(mlx_size size, const block *b) {
    for (const tree *own = b->trees; own < b->trees + b->forest->trees; own++)
        for (mlx_u32 row = 0; row < b->rows; row++) {
            const byte *x = b->x + row * size * b->forest->columns;
            mlx_u32 leaf = own->leaf;
            for (mlx_u32 n = 0; n < own->node_count; n++)
                leaf += follow(size, node_at(size, b->nodes, own->node + n), x);
            add_leaf(b, row, own->target, leaf);
        }
}

/* A value's rank is the number of its column's limits that it is above. A plane has a byte for each
 * row, so a column takes one for every 255 limits: the part of the rank in that range, less 128.
 * The limits are a complete search tree, in which the children of n are 2n and 2n + 1. */
INLINE void bin(mlx_size size, const block *b, const binned_column *columns, const byte *limits,
                signed char *restrict plane) {
    const byte *rows[SCANNED_ROWS];
    for (mlx_u32 row = 0; row < SCANNED_ROWS; row++)
        rows[row] = b->x + (row < b->rows ? row : 0) * size * b->forest->columns;
    for (const binned_column *own = columns; own < columns + b->forest->binned_columns; own++) {
        int ranks[SCANNED_ROWS];
        mlx_size column = own->column;
        for (int row = 0; row < SCANNED_ROWS; row += SEARCHES) {
            mlx_size at[SEARCHES];
            UNROLLED for (int n = 0; n < SEARCHES; n++)
                at[n] = 2 + is_above(size, rows[row + n], column, limits, 1);
            for (mlx_u32 level = 1; level < own->levels; level++) {
                UNROLLED for (int n = 0; n < SEARCHES; n++)
                    at[n] = 2 * at[n] + is_above(size, rows[row + n], column, limits, at[n]);
            }
            UNROLLED for (int n = 0; n < SEARCHES; n++) ranks[row + n] = (int)at[n];
        }
        for (mlx_u32 n = 0; n < own->planes; n++, plane += SCANNED_ROWS) {
            int start = (1 << own->levels) + (int)n * LIMITS_PER_PLANE;
            for (int row = 0; row < SCANNED_ROWS; row++) {
                int part = ranks[row] - start;
                part = part < 0 ? 0 : part > LIMITS_PER_PLANE ? LIMITS_PER_PLANE : part;
                plane[row] = (signed char)(part - 128);
            }
        }
        limits += size << own->levels;
    }
}

/* Tests each node against all rows. A row starts at leaf 0, and always holds the leftmost leaf
 * that it can still reach. Parents come first, so it is at a node just when it holds that node's
 * `first`. */
INLINE void find_leaves(const block *b, const tree *own, const bytes *planes, int symmetric,
                        bytes *found) {
    typedef byte wrapping __attribute__((vector_size(LANES)));
    bytes leaves[VECTORS];
    UNROLLED for (int n = 0; n < VECTORS; n++) leaves[n] = (bytes){0};
    const scan_node *node = (const scan_node *)b->nodes + own->node;
    for (const scan_node *end = node + own->node_count; node < end; node++) {
        const bytes *bins = planes + (mlx_size)node->plane * VECTORS;
        UNROLLED for (int n = 0; n < VECTORS; n++) {
            bytes right = (bytes)(bins[n] > node->bin);
            if (!symmetric) right &= (bytes)(leaves[n] == node->first);
            leaves[n] = (bytes)((wrapping)leaves[n] + (wrapping)(right & node->step));
        }
    }
    UNROLLED for (int n = 0; n < VECTORS; n++) found[n] = leaves[n];
}

static void scan(const block *b, const bytes *planes) {
    const forest *f = b->forest;
    for (mlx_u32 first = 0; first < f->trees; first += TREES_PER_SUM) {
        const tree *own = b->trees + first;
        mlx_u32 count = f->trees - first < TREES_PER_SUM ? f->trees - first : TREES_PER_SUM;
        bytes found[TREES_PER_SUM][VECTORS];
        for (mlx_u32 n = 0; n < count; n++)
            if (f->symmetric)
                find_leaves(b, own + n, planes, 1, found[n]);
            else
                find_leaves(b, own + n, planes, 0, found[n]);
        const byte *leaves = (const byte *)found;
        /* The trees are sorted by their targets. */
        if (f->width == 1 && count == TREES_PER_SUM && own[0].target == own[count - 1].target) {
            const double *values[TREES_PER_SUM];
            UNROLLED for (int n = 0; n < TREES_PER_SUM; n++) values[n] = b->values + own[n].leaf;
            double *sum = b->sums + own->target;
            for (mlx_size row = 0; row < b->rows; row++, sum += f->targets) {
                double total = *sum;
                UNROLLED for (int n = 0; n < TREES_PER_SUM; n++)
                    total += values[n][leaves[n * SCANNED_ROWS + row]];
                *sum = total;
            }
            continue;
        }
        for (mlx_u32 n = 0; n < count; n++)
            for (mlx_u32 row = 0; row < b->rows; row++)
                add_leaf(b, row, own[n].target, own[n].leaf + leaves[n * SCANNED_ROWS + row]);
    }
}

INLINE int run(mlx_size size, int scans, void *const *p, void *scratch, int first, int end) {
    const forest *f = p[2];
    mlx_u32 most = scans ? SCANNED_ROWS : WALKED_ROWS, last = (mlx_u32)end * f->task_rows;
    if (last > f->rows) last = f->rows;
    for (mlx_u32 row = (mlx_u32)first * f->task_rows; row < last; row += most) {
        block b = {
            .sums = (double *)p[0] + (mlx_size)row * f->targets,
            .x = (const byte *)p[1] + row * size * f->columns,
            .forest = f,
            .trees = p[3],
            .values = p[4],
            .nodes = p[5],
            .rows = last - row < most ? last - row : most,
        };
        __builtin_memset(b.sums, 0, sizeof(double) * b.rows * f->targets);
        if (scans) {
            bin(size, &b, p[6], p[7], scratch);
            scan(&b, scratch);
        } else if (f->symmetric) {
            walk_symmetric(size, &b);
        } else if (f->large && b.rows >= WALKS) {
            walk_large(size, &b);
        } else {
            walk(size, &b);
        }
    }
    return 0;
}

#ifndef MLX_SUFFIX
#define MLX_SUFFIX
#endif
#define JOIN(name, suffix) name##suffix
#define NAMED(name, suffix) JOIN(name, suffix)

#define KERNEL(name, size, scans) \
    MLX_HIDDEN int NAMED(name, MLX_SUFFIX)(void *const *p, void *scratch, int first, int end) { \
        return run(size, scans, p, scratch, first, end); \
    }

KERNEL(mlx_walk_float32, 4, 0)
KERNEL(mlx_walk_float64, 8, 0)
KERNEL(mlx_scan_float32, 4, 1)
KERNEL(mlx_scan_float64, 8, 1)
