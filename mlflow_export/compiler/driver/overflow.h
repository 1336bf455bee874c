/* The processor's own record that a result was too large for its type. A later step may hide an
 * infinity, as ReLU6 does, so looking at the outputs would not do. */
#ifndef MLX_OVERFLOW_H
#define MLX_OVERFLOW_H

/* Tells whether this thread has had an overflow since it last asked. */
static inline int mlx_take_overflow(void) {
#if defined(__aarch64__)
    enum { OVERFLOW = 1 << 2 };
    unsigned long status;
    __asm__ volatile("mrs %0, fpsr" : "=r"(status) : : "memory");
    if (status & OVERFLOW) __asm__ volatile("msr fpsr, %0" : : "r"(status ^ OVERFLOW) : "memory");
#else
    enum { OVERFLOW = 1 << 3 };
    unsigned status = __builtin_ia32_stmxcsr();
    if (status & OVERFLOW) __builtin_ia32_ldmxcsr(status ^ OVERFLOW);
#endif
    return (status & OVERFLOW) != 0;
}

#endif
