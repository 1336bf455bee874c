/* Reads one value of an input, and takes it through a recipe's steps. */

#include "recipes.h"
#include "utf8.h"

#define LITERAL(text) ((mlx_text){text, sizeof text - 1})

mlx_value mlx_load_number(const void *buffer, mlx_type type, size_t index) {
  switch (type) {
  case MLX_BOOL: return mlx_integer(((const uint8_t *)buffer)[index] != 0);
  case MLX_INT8: return mlx_integer(((const int8_t *)buffer)[index]);
  case MLX_UINT8: return mlx_integer(((const uint8_t *)buffer)[index]);
  case MLX_INT16: return mlx_integer(((const int16_t *)buffer)[index]);
  case MLX_UINT16: return mlx_integer(((const uint16_t *)buffer)[index]);
  case MLX_INT32: return mlx_integer(((const int32_t *)buffer)[index]);
  case MLX_UINT32: return mlx_integer(((const uint32_t *)buffer)[index]);
  case MLX_INT64: return mlx_integer(((const int64_t *)buffer)[index]);
  case MLX_FLOAT32: return mlx_real(((const float *)buffer)[index]);
  default: return mlx_real(((const double *)buffer)[index]);
  }
}

static void put_point(mlx_work *work, uint32_t point) {
  static const uint32_t marks[] = {0, 0xc0, 0xe0, 0xf0};
  int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  mlx_put_byte(work, marks[more] | point >> 6 * more);
  while (more--) mlx_put_byte(work, 0x80 | (point >> 6 * more & 0x3f));
}

static mlx_value load_text(mlx_work *work, const mlx_recipe *recipe, const char *given) {
  size_t first = work->used;
  mlx_value value = mlx_since(work, first);
  if (!given || !*given) {
    value.kind = given ? recipe->empty_kind : recipe->null_kind;
    return value;
  }
  for (const unsigned char *next = (const unsigned char *)given; *next && !work->status;) {
    uint32_t point = mlx_read_point(&next);
    if (point == MLX_NO_POINT)
      work->status = MLX_NOT_UTF8, work->reason = recipe->not_utf8;
    else
      put_point(work, point);
  }
  /* The reserved spellings of runtime/blanks.py. */
  value = mlx_since(work, first);
  if (mlx_equal(value.text, LITERAL("<mlflow-export:none>"))) value.kind = MLX_NONE;
  if (mlx_equal(value.text, LITERAL("<mlflow-export:nan>"))) value.kind = MLX_NAN;
  if (mlx_equal(value.text, LITERAL("<mlflow-export:empty>"))) value.text.bytes = 0;
  return value;
}

mlx_value mlx_evaluate(mlx_work *work, const mlx_recipe *recipe) {
  const void *buffer = work->inputs[recipe->input];
  size_t index = work->row * recipe->width + recipe->column;
  mlx_value value = recipe->type == MLX_STRING
                        ? load_text(work, recipe, ((const char *const *)buffer)[index])
                        : mlx_load_number(buffer, recipe->type, index);
  for (int n = 0; n < recipe->step_count && !work->status; n++) {
    const mlx_recipe_step *step = recipe->steps + n;
    if (value.kind == MLX_TEXT || step->on_missing == MLX_APPLY)
      value = step->apply(work, step, value);
    else if (step->on_missing == MLX_ZERO)
      value = mlx_integer(0);
  }
  return value;
}
