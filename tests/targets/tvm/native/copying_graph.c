/* Stands behind a front, and gives out the first BYTES of what that passes it. */

#include <string.h>

void *m_graph_create(int threads) {
  static int graph;
  return graph = threads, &graph;
}

int m_graph_run(void *graph, const void *const *inputs, void *const *outputs) {
  memcpy(outputs[0], inputs[0], BYTES);
  return !graph;
}

void m_graph_destroy(void *graph) { (void)graph; }
