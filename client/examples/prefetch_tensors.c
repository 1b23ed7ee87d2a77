/* Waits until some tensors of a model, or all of them, are in memory. */
#include <stdio.h>
#include <weightd/weightd.h>

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s MODEL [GLOB...]\n", argv[0]);
    return 2;
  }
  weightd_model* model = NULL;
  weightd_status status = weightd_attach(argv[1], NULL, &model);
  if (status == WEIGHTD_OK) {
    /* An engine would leave the flag out, and compute one layer while the next is read. */
    status = weightd_prefetch(model, (const char* const*)argv + 2, (size_t)argc - 2,
                              WEIGHTD_PREFETCH_WAIT);
  }
  if (status != WEIGHTD_OK) fprintf(stderr, "%s\n", weightd_last_error());
  weightd_detach(model);
  return status == WEIGHTD_OK ? 0 : 1;
}
