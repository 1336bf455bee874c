/* Runs a compiled graph: a list of kernel calls on memory that was planned at compile time. */
#ifndef MLX_DRIVER_H
#define MLX_DRIVER_H

#include "pool.h"
#include "processor.h"

enum { MLX_OK, MLX_NULL_ARGUMENT, MLX_INDEX_OUT_OF_RANGE, MLX_PAST_BOUND = 7 };

typedef enum { MLX_ARENA, MLX_WEIGHTS, MLX_INPUT, MLX_OUTPUT } mlx_place;

typedef struct {
    mlx_u32 place : 2;
    mlx_u32 position : 30; /* Which input or output. */
    mlx_u32 offset;        /* In bytes. */
} mlx_operand;

typedef struct {
    mlx_kernel *kernel;
    int operand_count; /* The step takes the next so many of the graph's operands. */
    int tasks;
} mlx_step;

typedef struct {
    const mlx_step *steps;
    const mlx_operand *operands;
    int step_count, rows;
} mlx_schedule;

typedef struct {
    mlx_u32 needs; /* Flags of processor.h. */
    /* It computes in float16, and its steps fail on overflow. The first variant then answers. */
    int may_overflow;
    mlx_schedule call;
    mlx_schedule block; /* The same model for more rows, unless its `rows` is 0. */
} mlx_variant;

typedef struct {
    const mlx_variant *variants; /* The best is last, and the first is taken if no other can run. */
    int variant_count;
    const unsigned char *weights;
    int most_operands;
    mlx_size arena_bytes, scratch_bytes;
    /* For a graph whose rows are independent. The buffers are the inputs and then the outputs. */
    int input_count, buffer_count;
    const mlx_size *row_bytes;
    mlx_size padding_bytes;
} mlx_graph;

typedef struct mlx_handle mlx_handle;

MLX_HIDDEN mlx_handle *mlx_open(const mlx_graph *graph, int threads);
MLX_HIDDEN int mlx_execute(mlx_handle *handle, const void *const *inputs, void *const *outputs);
MLX_HIDDEN int mlx_execute_rows(mlx_handle *handle, int rows, const void *const *inputs,
                                void *const *outputs);
MLX_HIDDEN void mlx_close(mlx_handle *handle);

/* For code that prepares the graph's input: the handle's threads, and a place for one pointer,
 * which starts as NULL and is freed with the handle. */
MLX_HIDDEN mlx_pool *mlx_pool_of(mlx_handle *handle);
MLX_HIDDEN void **mlx_attachment_of(mlx_handle *handle);

#endif
