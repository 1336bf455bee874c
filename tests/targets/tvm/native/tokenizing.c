/* Tokenizes what arrives on standard input. A string is a uint32 count of bytes, 0 for NULL, and
 * those. A request is the tables (NULL: the same again), a text, a pair, and the number of the
 * allocation that is to fail. The answer is the status, the number of tokens, and those. */
#include <stdio.h>

#include "wordpiece.h"

static uint32_t until_failure;

void *__real_malloc(size_t);
void *__wrap_malloc(size_t bytes) {
  return until_failure && !--until_failure ? NULL : __real_malloc(bytes);
}

static void *receive(void) {
  uint32_t bytes;
  if (!fread(&bytes, sizeof bytes, 1, stdin) || !bytes) return NULL;
  void *content = __real_malloc(bytes);
  return fread(content, bytes, 1, stdin) ? content : NULL;
}

int main(void) {
  for (void *tables = NULL;;) {
    void *other = receive();
    if (other) free(tables), tables = other;
    char *text = receive(), *pair = receive();
    if (!fread(&until_failure, sizeof until_failure, 1, stdin)) return free(tables), 0;
    mlx_list tokens;
    int32_t head[2] = {mlx_find_tokens(tables, text, pair, 0, &tokens)};
    head[1] = (int32_t)tokens.count;
    fwrite(head, sizeof head, 1, stdout);
    if (tokens.count) fwrite(tokens.items, sizeof(mlx_token), tokens.count, stdout);
    fflush(stdout);
    free(tokens.items), free(text), free(pair);
  }
}
