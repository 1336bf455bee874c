/* What stands between a library's callers and its graph: recipes, guards and `rejected`. */
#ifndef MLX_FRONT_H
#define MLX_FRONT_H

#include "recipes.h"

#pragma GCC visibility push(hidden)

typedef struct {
  int given;                 /* The caller's input that the graph takes as it is, or -1. */
  const mlx_recipe *recipes; /* Otherwise one for each value of a row. */
  size_t width;
  mlx_type type;
} mlx_graph_input;

typedef struct {
  int status;
  const char *reason;
} mlx_guard;

/* The values that some columns of an input may have. */
typedef struct {
  int input;
  mlx_type type;
  size_t elements, row_elements, width;
  mlx_numbers columns;    /* Of the last axis, which has `width`. */
  const int64_t *allowed; /* The first and the last of each range, rising; see `key_of`. */
  size_t range_count;
  const char *reason;
} mlx_rule;

typedef struct {
  void *(*create)(int threads);
  int (*run)(void *graph, const void *const *inputs, void *const *outputs);
  void (*destroy)(void *graph);
  /* Both NULL unless the rows are independent. The bytes are the inputs', then the outputs'. */
  int (*run_batch)(void *graph, int rows, const void *const *inputs, void *const *outputs);
  const size_t *row_bytes;
  size_t rows, most_rows; /* Of a call of `run`, and of one of `run_batch`. */
  int input_count, output_count, graph_input_count, guard_count, rule_count;
  const mlx_graph_input *graph_inputs;
  const mlx_guard *guards; /* If there are any, the graph has one more output. */
  const mlx_rule *rules;
} mlx_front;

typedef struct mlx_front_handle mlx_front_handle;

mlx_front_handle *mlx_front_open(const mlx_front *front, int threads);
int mlx_front_execute(mlx_front_handle *handle, const void *const *inputs, void *const *outputs);
int mlx_front_execute_rows(mlx_front_handle *handle, int rows, const void *const *inputs,
                           void *const *outputs);
const char *mlx_front_reason(const mlx_front_handle *handle, int *row);
void mlx_front_close(mlx_front_handle *handle);

#pragma GCC visibility pop

#endif
