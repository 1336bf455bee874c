/* Computes a graph's inputs from strings and dates, as runtime/recipes.py does in Python.
 *
 * A text is valid UTF-8 with a length, so its order is that of its code points, and a search for
 * bytes finds only whole characters. recipe_steps.py lists what each step finds in its tables.
 */
#ifndef MLX_RECIPES_H
#define MLX_RECIPES_H

#include <stddef.h>
#include <stdint.h>

/* Declared here so that this builds without a sysroot. */
void *malloc(size_t);
void free(void *);
int memcmp(const void *, const void *, size_t);
void *memcpy(void *, const void *, size_t);
double strtod(const char *, char **);

#pragma GCC visibility push(hidden)

/* The statuses of the public run function. The graph's driver has the first three. */
enum {
  MLX_OK,
  MLX_NULL_ARGUMENT,
  MLX_INDEX_OUT_OF_RANGE,
  MLX_REJECTED,
  MLX_UNANSWERABLE,
  MLX_NOT_UTF8,
  MLX_NO_MEMORY
};

typedef struct {
  const char *start;
  size_t bytes;
} mlx_text;

typedef struct {
  const char *bytes;
  const uint32_t *starts; /* One more than there are texts. */
  int32_t count;
} mlx_texts;

typedef struct {
  const int32_t *items;
  int32_t count;
} mlx_numbers;

typedef struct {
  enum { MLX_TEXT, MLX_NONE, MLX_NAN, MLX_INTEGER, MLX_REAL } kind;
  mlx_text text;
  int64_t integer;
  double real;
} mlx_value;

/* A step writes a new text after `used`. One that does not fit ends the recipe with
 * MLX_NO_MEMORY, and it starts again with more space, so no text moves while it is in use. */
typedef struct {
  const void *const *inputs;
  size_t row;
  char *space;
  size_t used, size;
  int status;
  const char *reason;
} mlx_work;

typedef struct mlx_recipe mlx_recipe;
typedef struct mlx_recipe_step mlx_recipe_step;

#define MLX_STEP(name) \
  mlx_value mlx_step_##name(mlx_work *work, const mlx_recipe_step *step, mlx_value value)
#define MLX_TEXTS 4

struct mlx_recipe_step {
  mlx_value (*apply)(mlx_work *, const mlx_recipe_step *, mlx_value);
  enum { MLX_KEEP, MLX_ZERO, MLX_APPLY } on_missing;
  mlx_texts texts[MLX_TEXTS];
  mlx_numbers numbers[MLX_TEXTS];
  const mlx_recipe *other;
  const char *reason;
};

typedef enum {
  MLX_STRING,
  MLX_BOOL,
  MLX_INT8,
  MLX_UINT8,
  MLX_INT16,
  MLX_UINT16,
  MLX_INT32,
  MLX_UINT32,
  MLX_INT64,
  MLX_FLOAT32,
  MLX_FLOAT64
} mlx_type;

struct mlx_recipe {
  int input;
  mlx_type type;
  size_t width, column;
  int null_kind, empty_kind; /* What NULL and "" are. */
  const char *not_utf8;      /* The reason that goes with MLX_NOT_UTF8. */
  const mlx_recipe_step *steps;
  int step_count;
};

/* The recipe's value for the work's row, unless that sets the work's status. */
mlx_value mlx_evaluate(mlx_work *work, const mlx_recipe *recipe);
mlx_value mlx_load_number(const void *buffer, mlx_type type, size_t index);

static inline mlx_value mlx_integer(int64_t integer) {
  return (mlx_value){.kind = MLX_INTEGER, .integer = integer};
}

static inline mlx_value mlx_real(double real) { return (mlx_value){.kind = MLX_REAL, .real = real}; }

static inline mlx_value mlx_of_text(mlx_text text) {
  return (mlx_value){.kind = MLX_TEXT, .text = text};
}

static inline mlx_text mlx_between(mlx_text text, size_t first, size_t end) {
  return (mlx_text){text.start + first, end - first};
}

static inline mlx_text mlx_item(const mlx_texts *texts, int32_t index) {
  const uint32_t *starts = texts->starts + index;
  return (mlx_text){texts->bytes + starts[0], starts[1] - starts[0]};
}

static inline int mlx_has_at(mlx_text text, size_t place, mlx_text part) {
  return part.bytes <= text.bytes - place && !memcmp(text.start + place, part.start, part.bytes);
}

static inline int mlx_equal(mlx_text a, mlx_text b) {
  return a.bytes == b.bytes && mlx_has_at(a, 0, b);
}

static inline void mlx_put(mlx_work *work, mlx_text text) {
  if (text.bytes > work->size - work->used) {
    work->status = MLX_NO_MEMORY;
    return;
  }
  memcpy(work->space + work->used, text.start, text.bytes);
  work->used += text.bytes;
}

static inline void mlx_put_byte(mlx_work *work, uint32_t byte) {
  char narrow = (char)byte;
  mlx_put(work, (mlx_text){&narrow, 1});
}

/* The text that was put since `used` was `first`. */
static inline mlx_value mlx_since(const mlx_work *work, size_t first) {
  return mlx_of_text((mlx_text){work->space + first, work->used - first});
}

#pragma GCC visibility pop

#endif
