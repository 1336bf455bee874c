#include "driver.h"

struct mlx_handle {
    const mlx_graph *graph;
    mlx_pool *pool;
    unsigned char *arena;
    void *pointers[]; /* The operands of the step that is running. */
};

mlx_handle *mlx_open(const mlx_graph *graph, int threads) {
    mlx_size pointer_bytes = (mlx_size)graph->most_operands * sizeof(void *);
    mlx_handle *handle = mlx_allocate(sizeof *handle + pointer_bytes);
    if (!handle) return MLX_NULL;
    int parallel = 0;
    for (int n = 0; n < graph->step_count; n++) parallel |= graph->steps[n].tasks > 1;
    handle->graph = graph;
    handle->arena = mlx_allocate(graph->arena_bytes);
    handle->pool = mlx_pool_open(parallel ? threads : 1, graph->scratch_bytes);
    if (handle->arena && handle->pool) return handle;
    mlx_close(handle);
    return MLX_NULL;
}

static const void *base_of(const mlx_handle *handle, mlx_operand operand,
                           const void *const *inputs, void *const *outputs) {
    switch ((mlx_place)operand.place) {
    case MLX_ARENA: return handle->arena;
    case MLX_WEIGHTS: return handle->graph->weights;
    case MLX_INPUT: return inputs ? inputs[operand.position] : MLX_NULL;
    case MLX_OUTPUT: return outputs ? outputs[operand.position] : MLX_NULL;
    }
    return MLX_NULL;
}

int mlx_execute(mlx_handle *handle, const void *const *inputs, void *const *outputs) {
    if (!handle) return MLX_NULL_ARGUMENT;
    const mlx_graph *graph = handle->graph;
    const mlx_operand *operand = graph->operands;
    for (const mlx_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        for (int n = 0; n < step->operand_count; n++, operand++) {
            const void *base = base_of(handle, *operand, inputs, outputs);
            if (!base) return MLX_NULL_ARGUMENT;
            handle->pointers[n] = (unsigned char *)base + operand->offset;
        }
        if (mlx_pool_share(handle->pool, step->kernel, handle->pointers, step->tasks))
            return MLX_INDEX_OUT_OF_RANGE;
    }
    return MLX_OK;
}

void mlx_close(mlx_handle *handle) {
    if (!handle) return;
    mlx_pool_close(handle->pool);
    free(handle->arena);
    free(handle);
}
