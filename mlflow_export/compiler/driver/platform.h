/* All that the driver takes from the C library, declared here so that it builds without a
 * sysroot. Each function has this signature in both bionic (API 24) and glibc. */
#ifndef MLX_PLATFORM_H
#define MLX_PLATFORM_H

typedef __SIZE_TYPE__ mlx_size;
typedef __UINT32_TYPE__ mlx_u32;

#define MLX_NULL ((void *)0)
#define MLX_HIDDEN __attribute__((visibility("hidden")))
#define MLX_EXPORT __attribute__((visibility("default")))
#define MLX_CACHE_LINE 64

/* pthread_t is as wide as a long everywhere. Mutexes and condition variables take 4 to 48 bytes,
 * depending on the library and the ABI, so they get more room than any needs. */
typedef unsigned long mlx_thread;
typedef struct {
    _Alignas(16) unsigned char opaque[64];
} mlx_mutex, mlx_condition;

int posix_memalign(void **memory, mlx_size alignment, mlx_size size);
void free(void *memory);

int sched_yield(void);
/* Used in place of sysconf, whose constants differ between the two libraries. */
int sched_getaffinity(int process, mlx_size size, unsigned long *mask);
int sched_setaffinity(int process, mlx_size size, const unsigned long *mask);
unsigned long getauxval(unsigned long kind);

int open(const char *path, int flags, ...);
__PTRDIFF_TYPE__ read(int file, void *buffer, mlx_size size);
int close(int file);

int pthread_create(mlx_thread *thread, const void *attributes, void *(*start)(void *), void *data);
int pthread_join(mlx_thread thread, void **result);
int pthread_mutex_init(mlx_mutex *mutex, const void *attributes);
int pthread_mutex_destroy(mlx_mutex *mutex);
int pthread_mutex_lock(mlx_mutex *mutex);
int pthread_mutex_unlock(mlx_mutex *mutex);
int pthread_cond_init(mlx_condition *condition, const void *attributes);
int pthread_cond_destroy(mlx_condition *condition);
int pthread_cond_wait(mlx_condition *condition, mlx_mutex *mutex);
int pthread_cond_broadcast(mlx_condition *condition);

/* Returns memory aligned to a cache line, or NULL. */
static inline void *mlx_allocate(mlx_size size) {
    void *memory;
    return posix_memalign(&memory, MLX_CACHE_LINE, size ? size : 1) == 0 ? memory : MLX_NULL;
}

#endif
