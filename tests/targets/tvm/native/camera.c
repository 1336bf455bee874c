/* Uses the public header on an NV21 frame of one colour, and prints the statuses and the image. */
#include <stdio.h>
#include <string.h>

#include "pets.h"

int main(void) {
  static uint8_t nv21[6 * 4 * 3 / 2], image[PETS_INPUT_0_BYTES];
  static float probabilities[PETS_OUTPUT_0_ELEMENTS];
  memset(nv21, 128, sizeof nv21);
  for (int n = 24; n < 36; n += 2) nv21[n] = 178;
  int64_t label;
  void *outputs[] = {probabilities, &label};
  pets_frame frame = {PETS_YUV, 6, 4, 90, {{nv21, 24, 6, 1}, {nv21 + 25, 11, 6, 2}, {nv21 + 24, 11, 6, 2}}};
  pets_model *model = pets_create(0);
  printf("%d ", pets_run_frame(model, &frame, outputs));
  printf("%d ", pets_prepare_frame(model, &frame, image));
  printf("%d ", pets_run_frame(NULL, &frame, outputs));
  printf("%d ", pets_run_frame(model, NULL, outputs));
  printf("%d ", pets_run_frame(model, &frame, NULL));
  frame.planes[1].size = 10;
  printf("%d ", pets_run_frame(model, &frame, outputs));
  frame.planes[1].data = NULL;
  printf("%d ", pets_run_frame(model, &frame, outputs));
  frame.format = 0;
  printf("%d ", pets_run_frame(model, &frame, outputs));
  printf("%d %d %d\n", image[0], image[1], image[2]);
  pets_destroy(model);
}
