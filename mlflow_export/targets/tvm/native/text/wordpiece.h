/* A WordPiece tokenizer that gives what the `tokenizers` package does.
 *
 * All that differs between models is in one array of 32-bit words, which text/tables.py writes. It
 * starts with an `mlx_tokenizer`, and the two must list the fields in the same order.
 */
#ifndef MLX_WORDPIECE_H
#define MLX_WORDPIECE_H

#include "../recipes/recipes.h"

#pragma GCC visibility push(hidden)

#define MLX_MOST_CHARACTERS 1000000
#define MLX_NONE UINT32_MAX

/* `count` items, from the word `at` of the tables on. */
typedef struct {
  uint32_t at, count;
} mlx_span;

/* Ranges are sorted. A code point that is in none has the value 0. */
typedef struct {
  uint32_t first, last, value;
} mlx_range;

/* One step of the normalizer. A range's value is where its replacement is: a count, and so many
 * code points, of which MLX_NONE is the character itself. A step with `classes`, Unicode's combining
 * classes, is a decomposition: it also splits Hangul syllables, and sorts the marks. */
typedef struct {
  mlx_span replacements, classes;
} mlx_pass;

/* How the pre-tokenizer treats a character. Runs of the first kind, or of the second, are words. */
enum { MLX_LETTER, MLX_SYMBOL, MLX_SPACE, MLX_ALONE };

/* Tokens in UTF-8, sorted. A last entry says where the one before it ends. */
typedef struct {
  mlx_span entries, bytes;
} mlx_lexicon;

typedef struct {
  uint32_t start, id : 24, single_word : 1, lstrip : 1, rstrip : 1;
} mlx_entry;

/* A part of the template: a text's tokens, or the token `id` if `sequence` is MLX_NONE. */
typedef struct {
  uint32_t sequence, id, type;
} mlx_part;

enum { MLX_NEVER, MLX_OPTIONAL, MLX_ALWAYS };
enum { MLX_LONGEST_FIRST, MLX_ONLY_FIRST, MLX_ONLY_SECOND };

typedef struct {
  mlx_span passes, kinds;
  mlx_span edges; /* The kinds by which an added token sees its neighbours: \w, \s and the rest. */
  mlx_lexicon pieces, added, added_normalized;
  mlx_span continuing, prefix, suffix; /* Code points: "##", and the prompt around the text. */
  mlx_span single, pair;
  uint32_t unknown, longest_word, trims_offsets, pairs, cut_at, cut, cuts_left;
} mlx_tokenizer;

/* The public header has the same fields, and says what they mean. */
typedef struct {
  int32_t id, type, sequence, word, start, end;
} mlx_token;

typedef struct {
  void *items;
  size_t count, room;
} mlx_list;

/* A code point, and the number of the character in the prompt and text that it comes from. */
typedef struct {
  uint32_t point, origin;
} mlx_letter;

typedef struct {
  const mlx_tokenizer *tables;
  int failed; /* Out of memory, after which lists stay short and the result is dropped. */
  int32_t words;
  mlx_list normalized, spare; /* Of letters. */
  mlx_list *tokens;
} mlx_reader;

static inline const void *mlx_at(const mlx_tokenizer *tables, uint32_t word) {
  return (const uint32_t *)(const void *)tables + word;
}

void mlx_append(mlx_reader *reader, mlx_list *list, const void *item, size_t bytes);
uint32_t mlx_look_up(const mlx_tokenizer *tables, mlx_span ranges, uint32_t point);

/* Fills `reader->normalized`. */
void mlx_normalize(mlx_reader *reader, const mlx_letter *letters, size_t count);

/* Appends to `reader->tokens`, with offsets that count the letters' origins. */
void mlx_split(mlx_reader *reader, const mlx_letter *letters, size_t count);

/* Returns a status. On success `tokens->items` is the caller's to free. Offsets count bytes, or
 * UTF-16's units. */
int mlx_find_tokens(const mlx_tokenizer *tables, const char *text, const char *pair, int in_utf16,
                    mlx_list *tokens);

extern const mlx_tokenizer mlx_tokenizer_tables;

#pragma GCC visibility pop

#endif
