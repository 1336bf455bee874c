/* From the caller's strings to the model's tokens: the prompt, truncation and the template. */

#include "../recipes/utf8.h"
#include "wordpiece.h"

typedef struct {
  mlx_list letters;
  mlx_list places; /* For each letter and for the end, its int32 offset in the caller's string. */
} decoded;

static void add_letter(mlx_reader *reader, decoded *text, uint32_t point, int32_t place) {
  mlx_letter letter = {point, (uint32_t)text->letters.count};
  mlx_append(reader, &text->letters, &letter, sizeof letter);
  mlx_append(reader, &text->places, &place, sizeof place);
}

static void add_prompt(mlx_reader *reader, decoded *text, mlx_span prompt, int32_t place) {
  const uint32_t *points = mlx_at(reader->tables, prompt.at);
  for (uint32_t n = 0; n < prompt.count; n++) add_letter(reader, text, points[n], place);
}

static int decode(mlx_reader *reader, const char *given, int prompted, int in_utf16,
                  decoded *text) {
  const unsigned char *start = (const unsigned char *)given, *next = start;
  int32_t place = 0;
  if (prompted) add_prompt(reader, text, reader->tables->prefix, place);
  for (size_t characters = 0; *next; characters++) {
    if (characters == MLX_MOST_CHARACTERS) return MLX_UNANSWERABLE;
    uint32_t point = mlx_read_point(&next);
    if (point == MLX_NO_POINT) return MLX_NOT_UTF8;
    add_letter(reader, text, point, place);
    place = in_utf16 ? place + 1 + (point > 0xffff) : (int32_t)(next - start);
  }
  if (prompted) add_prompt(reader, text, reader->tables->suffix, place);
  mlx_append(reader, &text->places, &place, sizeof place);
  return reader->failed ? MLX_NO_MEMORY : MLX_OK;
}

static int read_text(mlx_reader *reader, const char *given, int prompted, int in_utf16,
                     mlx_list *tokens) {
  decoded text = {0};
  int status = decode(reader, given, prompted, in_utf16, &text);
  if (status == MLX_OK) {
    reader->tokens = tokens, reader->words = 0;
    mlx_split(reader, text.letters.items, text.letters.count);
    const int32_t *places = text.places.items;
    mlx_token *own = tokens->items;
    for (size_t n = 0; n < tokens->count; n++)
      own[n].start = places[own[n].start], own[n].end = places[own[n].end];
  }
  free(text.letters.items);
  free(text.places.items);
  return reader->failed ? MLX_NO_MEMORY : status;
}

/* Lowers the two counts so that they fit `room`. Fails where `tokenizers` raises an error. */
static int cut(uint32_t strategy, size_t room, size_t kept[2]) {
  if (kept[0] + kept[1] <= room) return MLX_OK;
  if (strategy == MLX_LONGEST_FIRST || room == 0) {
    int longer = kept[0] <= kept[1];
    if (kept[!longer] > room / 2) kept[!longer] = room / 2;
    kept[longer] = room - kept[!longer];
    return MLX_OK;
  }
  int chosen = strategy == MLX_ONLY_SECOND;
  if (kept[!chosen] >= room) return MLX_REJECTED;
  kept[chosen] = room - kept[!chosen];
  return MLX_OK;
}

static int fill_template(mlx_reader *reader, const mlx_list texts[2], int count, mlx_list *tokens) {
  const mlx_tokenizer *tables = reader->tables;
  mlx_span template = count == 2 ? tables->pair : tables->single;
  const mlx_part *parts = mlx_at(tables, template.at);
  size_t kept[] = {texts[0].count, texts[1].count}, specials = template.count - (size_t)count;
  if (tables->cut_at && tables->cut_at >= specials)
    if (cut(tables->cut, tables->cut_at - specials, kept) != MLX_OK) return MLX_REJECTED;
  for (const mlx_part *part = parts; part < parts + template.count; part++) {
    int32_t type = (int32_t)part->type, sequence = (int32_t)part->sequence;
    if (part->sequence == MLX_NONE) {
      mlx_token special = {(int32_t)part->id, type, -1, -1, 0, 0};
      mlx_append(reader, tokens, &special, sizeof special);
      continue;
    }
    size_t first = tables->cuts_left ? texts[sequence].count - kept[sequence] : 0;
    for (size_t n = first; n < first + kept[sequence]; n++) {
      mlx_token token = ((const mlx_token *)texts[sequence].items)[n];
      token.type = type, token.sequence = sequence;
      mlx_append(reader, tokens, &token, sizeof token);
    }
  }
  return reader->failed ? MLX_NO_MEMORY : tokens->count ? MLX_OK : MLX_REJECTED;
}

int mlx_find_tokens(const mlx_tokenizer *tables, const char *text, const char *pair, int in_utf16,
                    mlx_list *tokens) {
  *tokens = (mlx_list){0};
  if (!text) return MLX_NULL_ARGUMENT;
  if (tables->pairs == (pair ? MLX_NEVER : MLX_ALWAYS)) return MLX_REJECTED;
  if (pair && !*pair && tables->pairs == MLX_OPTIONAL) pair = NULL;
  mlx_reader reader = {.tables = tables};
  mlx_list texts[2] = {{0}, {0}};
  int status = read_text(&reader, text, 1, in_utf16, &texts[0]);
  if (status == MLX_OK && pair) status = read_text(&reader, pair, 0, in_utf16, &texts[1]);
  if (status == MLX_OK) status = fill_template(&reader, texts, pair ? 2 : 1, tokens);
  free(texts[0].items);
  free(texts[1].items);
  free(reader.normalized.items);
  free(reader.spare.items);
  if (status != MLX_OK) {
    free(tokens->items);
    *tokens = (mlx_list){0};
  }
  return status;
}
