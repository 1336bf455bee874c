/* Kernels for tree ensembles. Each sums, in float64 and in the order of the trees, the leaves that
 * the rows of a matrix reach. Every test is `x[row][column] > limit`, which NaN fails.
 * compiler/forests.py writes the tables. */
#ifndef MLX_FOREST_H
#define MLX_FOREST_H

#include "pool.h"

/* The pointers of a walk: sums, x, mlx_forest, trees, leaf values, nodes. A scan has the same, with
 * nodes that test bins, and then: the binned columns, their limits.
 * The suffix tells apart a library's copies of forest.c, which are for different processors. */
#define MLX_FOREST_KERNELS(suffix) \
    MLX_HIDDEN mlx_kernel mlx_walk_float32##suffix, mlx_walk_float64##suffix, \
        mlx_scan_float32##suffix, mlx_scan_float64##suffix

#endif
