/* Attaches to a model, loading it first if it is given as a path, and lists its tensors. */
#include <inttypes.h>
#include <stdio.h>
#include <weightd/weightd.h>

static int ShowProgress(const weightd_progress* progress, void* stream) {
  fprintf(stream, "loaded %" PRIu64 " of %" PRIu64 " bytes\n", progress->done_bytes,
          progress->total_bytes);
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s MODEL\n", argv[0]);
    return 2;
  }
  weightd_attach_options options = WEIGHTD_ATTACH_OPTIONS_INIT;
  options.progress = ShowProgress;
  options.progress_user = stderr;

  weightd_model* model = NULL;
  if (weightd_attach(argv[1], &options, &model) != WEIGHTD_OK) {
    fprintf(stderr, "%s\n", weightd_last_error());
    return 1;
  }
  for (size_t i = 0; i < weightd_tensor_count(model); ++i) {
    const weightd_tensor* tensor = weightd_tensor_at(model, i);
    printf("%s %s [", tensor->name, tensor->dtype);
    for (uint32_t d = 0; d < tensor->rank; ++d) {
      printf("%s%" PRId64, d == 0 ? "" : ", ", tensor->shape[d]);
    }
    printf("]\n");
  }
  weightd_detach(model);
  return 0;
}
