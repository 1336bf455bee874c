/* Kernels whose work follows a count that is known only at run time. Each takes its outputs, then
 * its inputs, then a table of sizes, which compiler/lowering/selection.py writes. Tensors are dense,
 * counts are int64 and within their bounds, and outputs are filled with zeros past their count. */
#ifndef MLX_SELECTION_H
#define MLX_SELECTION_H

#include "pool.h"

MLX_HIDDEN mlx_kernel mlx_require, mlx_positions, mlx_best, mlx_suppress, mlx_align_regions;

#endif
