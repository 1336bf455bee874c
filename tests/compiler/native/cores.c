/* Opens a pool on a machine whose cores are described in the working directory, and whose
 * affinity mask is the first argument. Prints the threads, and then each mask that one asked for. */
#include <stdio.h>
#include <stdlib.h>

void *mlx_pool_open(int threads, size_t scratch_bytes);
void mlx_pool_close(void *pool);
int __real_pthread_create(void *, void *, void *, void *);

static unsigned long allowed, asked[64];
static int threads = 1, requests;
static _Thread_local int is_caller;

int __wrap_sched_getaffinity(int process, size_t size, unsigned long *mask) {
    *mask = allowed;
    return allowed ? 0 : -1;
}

int __wrap_sched_setaffinity(int process, size_t size, const unsigned long *mask) {
    if (process || is_caller) abort();
    asked[__atomic_fetch_add(&requests, 1, __ATOMIC_SEQ_CST)] = *mask;
    return 0;
}

int __wrap_pthread_create(void *thread, void *attributes, void *start, void *data) {
    threads++;
    return __real_pthread_create(thread, attributes, start, data);
}

int main(int count, char **arguments) {
    is_caller = 1;
    allowed = strtoul(arguments[1], NULL, 10);
    mlx_pool_close(mlx_pool_open(atoi(arguments[2]), 0));
    printf("%d", threads);
    for (int n = 0; n < requests; n++) printf(" %lu", asked[n]);
    return 0;
}
