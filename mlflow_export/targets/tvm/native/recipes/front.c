#include "front.h"

void *calloc(size_t, size_t);

#define FIRST_SPACE_BYTES 16384

struct mlx_front_handle {
  const mlx_front *front;
  void *graph;
  mlx_work work;
  int64_t *made; /* The inputs that recipes fill, and then the guards' output. */
  void *buffers[]; /* The graph's inputs and outputs; then the caller's, from some row on. */
};

mlx_front_handle *mlx_front_open(const mlx_front *front, int threads) {
  size_t buffers = (size_t)(front->graph_input_count + front->output_count + 1), width = 1;
  buffers += (size_t)(front->input_count + front->output_count);
  for (int n = 0; n < front->graph_input_count; n++) width += front->graph_inputs[n].width;
  mlx_front_handle *handle = calloc(1, sizeof *handle + buffers * sizeof(void *));
  if (!handle) return NULL;
  handle->front = front;
  handle->graph = front->create(threads);
  handle->made = calloc(front->most_rows * width, sizeof *handle->made);
  handle->work.space = malloc(handle->work.size = FIRST_SPACE_BYTES);
  if (handle->graph && handle->made && handle->work.space) return handle;
  mlx_front_close(handle);
  return NULL;
}

void mlx_front_close(mlx_front_handle *handle) {
  if (!handle) return;
  handle->front->destroy(handle->graph);
  free(handle->work.space);
  free(handle->made);
  free(handle);
}

static int grow(mlx_work *work) {
  char *space = work->size <= SIZE_MAX / 4 ? malloc(2 * work->size) : NULL;
  if (!space) return 0;
  free(work->space);
  work->space = space, work->size *= 2;
  return 1;
}

static void store(void *buffer, mlx_type type, size_t index, mlx_value value) {
  double real = value.kind == MLX_REAL ? value.real : (double)value.integer;
  switch (type) {
  case MLX_BOOL: ((uint8_t *)buffer)[index] = real != 0; break;
  case MLX_INT32: ((int32_t *)buffer)[index] = (int32_t)value.integer; break;
  case MLX_INT64: ((int64_t *)buffer)[index] = value.integer; break;
  case MLX_FLOAT32: ((float *)buffer)[index] = (float)real; break;
  default: ((double *)buffer)[index] = real;
  }
}

static int fill(mlx_work *work, const mlx_graph_input *input, size_t rows, void *buffer) {
  for (work->row = 0; work->row < rows; work->row++)
    for (size_t column = 0; column < input->width; column++) {
      mlx_value value;
      do {
        work->used = 0, work->status = MLX_OK;
        value = mlx_evaluate(work, input->recipes + column);
      } while (work->status == MLX_NO_MEMORY && grow(work));
      if (work->status == MLX_NO_MEMORY) work->reason = "There is not enough memory for a string.";
      if (work->status) return work->status;
      store(buffer, input->type, work->row * input->width + column, value);
    }
  return MLX_OK;
}

/* An integer itself; floats as integers in the same order, with NaN the lowest. */
static int64_t key_of(mlx_value value) {
  if (value.kind == MLX_INTEGER) return value.integer;
  if (value.real != value.real) return INT64_MIN;
  union {
    double real;
    int64_t bits;
  } size = {__builtin_fabs(value.real)};
  return value.real < 0 ? -size.bits : size.bits;
}

static int is_allowed(const mlx_rule *rule, int64_t key) {
  size_t low = 0, high = rule->range_count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (rule->allowed[2 * middle + 1] < key)
      low = middle + 1;
    else
      high = middle;
  }
  return low < rule->range_count && rule->allowed[2 * low] <= key;
}

static int refuse(mlx_work *work, int status, size_t row, const char *reason) {
  work->row = row, work->reason = reason;
  return status;
}

static int enforce(mlx_work *work, const mlx_rule *rule, size_t elements) {
  for (size_t first = 0; first < elements; first += rule->width)
    for (int32_t n = 0; n < rule->columns.count; n++) {
      size_t index = first + (size_t)rule->columns.items[n];
      if (index >= elements) continue; /* Where the rows are themselves the last axis. */
      if (!is_allowed(rule, key_of(mlx_load_number(work->inputs[rule->input], rule->type, index))))
        return refuse(work, MLX_REJECTED, index / rule->row_elements, rule->reason);
    }
  return MLX_OK;
}

static int has_inputs(mlx_front_handle *handle, const void *const *inputs, void *const *outputs) {
  if (!handle) return 0;
  handle->work.reason = NULL;
  for (int n = 0; inputs && n < handle->front->input_count; n++)
    if (!inputs[n]) return 0;
  return inputs && outputs;
}

static int answer(mlx_front_handle *handle, int is_batch, size_t rows, const void *const *inputs,
                  void *const *outputs) {
  const mlx_front *front = handle->front;
  mlx_work *work = &handle->work;
  work->inputs = inputs;
  int64_t *made = handle->made;
  int status;
  for (int n = 0; n < front->graph_input_count; n++) {
    const mlx_graph_input *input = front->graph_inputs + n;
    handle->buffers[n] = input->given < 0 ? made : (void *)inputs[input->given];
    if (input->width && (status = fill(work, input, rows, made))) return status;
    made += rows * input->width;
  }
  const void *const *sources = (const void *const *)handle->buffers;
  void **results = handle->buffers + front->graph_input_count;
  for (int n = 0; n < front->output_count; n++) results[n] = outputs[n];
  results[front->output_count] = made;
  /* The graph goes first, so that an index out of range has one status in every library. */
  status = is_batch ? front->run_batch(handle->graph, (int)rows, sources, results)
                    : front->run(handle->graph, sources, results);
  if (status) return status;

  for (size_t row = 0; row < rows && front->guard_count; row++) {
    int32_t number = ((const int32_t *)made)[row];
    if (number)
      return refuse(work, front->guards[number - 1].status, row, front->guards[number - 1].reason);
  }
  for (const mlx_rule *rule = front->rules; rule < front->rules + front->rule_count; rule++)
    if ((status = enforce(work, rule, is_batch ? rows * rule->row_elements : rule->elements)))
      return status;
  return MLX_OK;
}

int mlx_front_execute(mlx_front_handle *handle, const void *const *inputs, void *const *outputs) {
  if (!has_inputs(handle, inputs, outputs)) return MLX_NULL_ARGUMENT;
  return answer(handle, 0, handle->front->rows, inputs, outputs);
}

int mlx_front_execute_rows(mlx_front_handle *handle, int rows, const void *const *inputs,
                           void *const *outputs) {
  if (handle && !rows && inputs && outputs) return handle->work.reason = NULL, MLX_OK;
  if (!has_inputs(handle, inputs, outputs) || rows < 0) return MLX_NULL_ARGUMENT;
  const mlx_front *front = handle->front;
  void **moved = handle->buffers + front->graph_input_count + front->output_count + 1;
  for (size_t first = 0; first < (size_t)rows; first += front->most_rows) {
    for (int n = 0; n < front->input_count + front->output_count; n++) {
      char *given = n < front->input_count ? (char *)inputs[n] : outputs[n - front->input_count];
      moved[n] = given ? given + first * front->row_bytes[n] : NULL;
    }
    size_t left = (size_t)rows - first, count = left < front->most_rows ? left : front->most_rows;
    int status = answer(handle, 1, count, (const void *const *)moved, moved + front->input_count);
    if (status) return handle->work.row += first, status;
  }
  return MLX_OK;
}

const char *mlx_front_reason(const mlx_front_handle *handle, int *row) {
  if (!handle || !handle->work.reason) return NULL;
  if (row) *row = (int)handle->work.row;
  return handle->work.reason;
}
