#include "driver.h"

/* Rows that fill less than this part of a block are quicker in calls of their own. */
enum { LEAST_PART_OF_BLOCK = 4 };

/* The check names a variant through `threads`: this mark in the upper half, then a flag that the
 * variant must also be the library's own choice, 7 bits of its number, and 8 of threads.
 * targets/tvm/variants.py writes it. */
enum { CHECK_MARK = 0xa5c3, MUST_BE_CHOSEN = 0x8000 };

struct mlx_handle {
    const mlx_graph *graph;
    const mlx_variant *variant;
    mlx_pool *pool;
    void *attachment;
    unsigned char *arena; /* The room for padding follows it. */
    void *pointers[];     /* The operands of the step that is running, and then the buffers. */
};

static int has_tasks(const mlx_schedule *schedule) {
    for (int n = 0; n < schedule->step_count; n++)
        if (schedule->steps[n].tasks > 1) return 1;
    return 0;
}

/* Returns NULL only to the check, if it would not get the variant that it names. */
static const mlx_variant *choose(const mlx_graph *graph, int *threads) {
    mlx_u32 lacking = graph->variant_count > 1 ? ~mlx_processor_flags() : 0;
    mlx_u32 request = (mlx_u32)*threads;
    int best = graph->variant_count - 1, named = request >> 8 & 0x7f;
    while (best && graph->variants[best].needs & lacking) best--;
    if (request >> 16 != CHECK_MARK) return graph->variants + best;
    *threads = request & 0xff;
    if (named > best || (named && graph->variants[named].needs & lacking)) return MLX_NULL;
    return request & MUST_BE_CHOSEN && named != best ? MLX_NULL : graph->variants + named;
}

mlx_handle *mlx_open(const mlx_graph *graph, int threads) {
    const mlx_variant *variant = choose(graph, &threads);
    if (!variant) return MLX_NULL;
    mlx_size pointers = (mlx_size)(graph->most_operands + graph->buffer_count);
    mlx_handle *handle = mlx_allocate(sizeof *handle + pointers * sizeof(void *));
    if (!handle) return MLX_NULL;
    int parallel = has_tasks(&variant->call) || has_tasks(&variant->block);
    handle->graph = graph;
    handle->attachment = MLX_NULL;
    handle->variant = variant;
    handle->arena = mlx_allocate(graph->arena_bytes + graph->padding_bytes);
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

static int take_steps(mlx_handle *handle, const mlx_schedule *schedule, const void *const *inputs,
                      void *const *outputs) {
    const mlx_operand *operand = schedule->operands;
    const mlx_step *end = schedule->steps + schedule->step_count;
    for (const mlx_step *step = schedule->steps; step < end; step++) {
        for (int n = 0; n < step->operand_count; n++, operand++) {
            const void *base = base_of(handle, *operand, inputs, outputs);
            if (!base) return MLX_NULL_ARGUMENT;
            handle->pointers[n] = (unsigned char *)base + operand->offset;
        }
        int status = mlx_pool_share(handle->pool, step->kernel, handle->pointers, step->tasks);
        if (status) return status == MLX_PAST_BOUND ? status : MLX_INDEX_OUT_OF_RANGE;
    }
    return MLX_OK;
}

static int follow(mlx_handle *handle, const mlx_schedule *schedule, const void *const *inputs,
                  void *const *outputs) {
    int status = take_steps(handle, schedule, inputs, outputs);
    if (!status || !handle->variant->may_overflow) return status;
    const mlx_variant *first = handle->graph->variants;
    schedule = schedule == &handle->variant->call ? &first->call : &first->block;
    return take_steps(handle, schedule, inputs, outputs);
}

int mlx_execute(mlx_handle *handle, const void *const *inputs, void *const *outputs) {
    return handle ? follow(handle, &handle->variant->call, inputs, outputs) : MLX_NULL_ARGUMENT;
}

/* Answers `count` rows from `first` on. If the schedule takes more, the last is repeated: it is
 * valid input, where zeros may not be. */
static int follow_rows(mlx_handle *handle, const mlx_schedule *schedule, mlx_size first,
                       mlx_size count, const void *const *inputs, void *const *outputs) {
    const mlx_graph *graph = handle->graph;
    void **buffers = handle->pointers + graph->most_operands;
    void **results = buffers + graph->input_count;
    unsigned char *room = handle->arena + graph->arena_bytes;
    mlx_size rows = (mlx_size)schedule->rows;
    for (int n = 0; n < graph->buffer_count; n++) {
        int is_input = n < graph->input_count;
        mlx_size bytes = graph->row_bytes[n];
        const unsigned char *given = is_input ? inputs[n] : outputs[n - graph->input_count];
        if (!given && bytes) return MLX_NULL_ARGUMENT;
        given = bytes ? given + first * bytes : room;
        buffers[n] = count == rows ? (void *)given : room;
        if (count == rows) continue;
        if (is_input && bytes) {
            __builtin_memcpy(room, given, count * bytes);
            for (mlx_size row = count; row < rows; row++)
                __builtin_memcpy(room + row * bytes, given + (count - 1) * bytes, bytes);
        }
        room += (rows * bytes + MLX_CACHE_LINE - 1) / MLX_CACHE_LINE * MLX_CACHE_LINE;
    }
    int status = follow(handle, schedule, (const void *const *)buffers, results);
    for (int n = 0; count < rows && n < graph->buffer_count - graph->input_count; n++) {
        mlx_size bytes = graph->row_bytes[graph->input_count + n];
        if (bytes)
            __builtin_memcpy((unsigned char *)outputs[n] + first * bytes, results[n], count * bytes);
    }
    return status;
}

int mlx_execute_rows(mlx_handle *handle, int rows, const void *const *inputs,
                     void *const *outputs) {
    if (!handle || rows < 0 || !inputs || !outputs) return MLX_NULL_ARGUMENT;
    const mlx_schedule *block = &handle->variant->block, *call = &handle->variant->call;
    for (int first = 0, count; first < rows; first += count) {
        int left = rows - first;
        int fills = block->rows && left >= block->rows / LEAST_PART_OF_BLOCK;
        const mlx_schedule *schedule = fills ? block : call;
        count = left < schedule->rows ? left : schedule->rows;
        int status =
            follow_rows(handle, schedule, (mlx_size)first, (mlx_size)count, inputs, outputs);
        if (status) return status;
    }
    return MLX_OK;
}

mlx_pool *mlx_pool_of(mlx_handle *handle) { return handle->pool; }

void **mlx_attachment_of(mlx_handle *handle) { return &handle->attachment; }

void mlx_close(mlx_handle *handle) {
    if (!handle) return;
    mlx_pool_close(handle->pool);
    free(handle->attachment);
    free(handle->arena);
    free(handle);
}
