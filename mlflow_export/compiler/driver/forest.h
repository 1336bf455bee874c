/* Kernels for tree ensembles. Each sums, in float64 and in the order of the trees, the leaves that
 * the rows of a matrix reach. Every test is `x[row][column] > limit`, which NaN fails.
 * compiler/forests.py writes the tables. */
#ifndef MLX_FOREST_H
#define MLX_FOREST_H

#include "pool.h"

/* The pointers: sums, x, mlx_forest, trees, leaf values, nodes. */
MLX_HIDDEN mlx_kernel mlx_walk_float32, mlx_walk_float64;

/* The same, with nodes that test bins, and then: the binned columns, their limits. */
MLX_HIDDEN mlx_kernel mlx_scan_float32, mlx_scan_float64;

#endif
