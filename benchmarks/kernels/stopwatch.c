/* Linked in place of the driver's call to the pool, to time each step of a run. */
#include "pool.h"

struct time {
    long seconds, nanoseconds;
};
enum { MONOTONIC = 1 };
int clock_gettime(int clock, struct time *time);

int __real_mlx_pool_share(mlx_pool *, mlx_kernel *, void *const *, int);

/* Where the next step's time goes, in nanoseconds. */
MLX_EXPORT long *stopwatch_next;

int __wrap_mlx_pool_share(mlx_pool *pool, mlx_kernel *kernel, void *const *pointers, int tasks) {
    struct time start, end;
    clock_gettime(MONOTONIC, &start);
    int status = __real_mlx_pool_share(pool, kernel, pointers, tasks);
    clock_gettime(MONOTONIC, &end);
    *stopwatch_next++ =
        (end.seconds - start.seconds) * 1000000000 + end.nanoseconds - start.nanoseconds;
    return status;
}
