/* What the processor can do, and which of its cores are fast. */
#ifndef MLX_PROCESSOR_H
#define MLX_PROCESSOR_H

#include "platform.h"

/* LLVM's names, as in compiler/cpu.py. */
enum {
    MLX_X86_64_V2 = 1 << 0,
    MLX_X86_64_V3 = 1 << 1,
    MLX_X86_64_V4 = 1 << 2,
    MLX_AVXVNNI = 1 << 3,
    MLX_AVX512VNNI = 1 << 4,
    MLX_DOTPROD = 1 << 5,
    MLX_I8MM = 1 << 6,
    MLX_FULLFP16 = 1 << 7,
};

enum { MLX_MOST_CORES = 1024, MLX_WORD_BITS = 8 * sizeof(unsigned long) };

typedef struct {
    unsigned long mask[MLX_MOST_CORES / MLX_WORD_BITS];
    int count;           /* At least 1. */
    int leaves_some_out; /* The calling thread may also run on slower cores. */
} mlx_cores;

/* Returns the flags of what both the processor and the operating system support. */
MLX_HIDDEN mlx_u32 mlx_processor_flags(void);

/* Finds the big cores among those that the calling thread may run on, or else all of those. */
MLX_HIDDEN void mlx_choose_cores(mlx_cores *cores);

#endif
