/* A thread pool that belongs to one handle. The calling thread takes part in the work. */
#ifndef MLX_POOL_H
#define MLX_POOL_H

#include "platform.h"

/* Runs the tasks from `first` up to `end`. Returns 0, or 1 if it met an index out of range. */
typedef int mlx_kernel(void *const *pointers, void *scratch, int first, int end);

typedef struct mlx_pool mlx_pool;

/* Each thread gets `scratch_bytes` of its own. With `threads` below 1 the pool chooses, and
 * keeps its own threads on the big cores.
 * Returns NULL when out of memory; a thread that cannot be started is done without. */
MLX_HIDDEN mlx_pool *mlx_pool_open(int threads, mlx_size scratch_bytes);

/* Returns when all tasks have run: 0, or 1 if any of them failed. A single task's own status is
 * passed on. */
MLX_HIDDEN int mlx_pool_share(mlx_pool *pool, mlx_kernel *kernel, void *const *pointers, int tasks);

MLX_HIDDEN void mlx_pool_close(mlx_pool *pool);

#endif
