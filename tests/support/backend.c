/* Stands in for NVIDIA's TensorRT backend, which we cannot get. With -DPART=1 it is the backend,
   which multiplies by a number from its library (2), which opens a third at run time (3). */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

#if PART == 1
float factor(void);
void *TRITONSERVER_ErrorNew(int, const char *);
void *TRITONBACKEND_RequestInputByIndex(void *, uint32_t, void **);
void *TRITONBACKEND_InputProperties(void *, const char **, int *, const int64_t **, uint32_t *,
                                    uint64_t *, uint32_t *);
void *TRITONBACKEND_InputBuffer(void *, uint32_t, const void **, uint64_t *, int *, int64_t *);
void *TRITONBACKEND_ResponseNew(void **, void *);
void *TRITONBACKEND_ResponseOutput(void *, void **, const char *, int, const int64_t *, uint32_t);
void *TRITONBACKEND_OutputBuffer(void *, void **, uint64_t, int *, int64_t *);
void *TRITONBACKEND_ResponseSend(void *, uint32_t, void *);
void *TRITONBACKEND_RequestRelease(void *, uint32_t);

void *TRITONBACKEND_ModelInstanceExecute(void *instance, void **requests, uint32_t count) {
  for (uint32_t index = 0; index < count; index++) {
    void *input, *response, *output;
    const float *from;
    float *to;
    const int64_t *shape;
    uint32_t rank;
    uint64_t bytes;
    int type, memory = 0;
    int64_t device = 0;
    TRITONBACKEND_RequestInputByIndex(requests[index], 0, &input);
    TRITONBACKEND_InputProperties(input, 0, &type, &shape, &rank, 0, 0);
    TRITONBACKEND_InputBuffer(input, 0, (const void **)&from, &bytes, &memory, &device);
    TRITONBACKEND_ResponseNew(&response, requests[index]);
    TRITONBACKEND_ResponseOutput(response, &output, "OUTPUT0", type, shape, rank);
    TRITONBACKEND_OutputBuffer(output, (void **)&to, bytes, &memory, &device);
    for (uint64_t item = 0; item < bytes / sizeof *to; item++) to[item] = from[item] * factor();
    TRITONBACKEND_ResponseSend(response, 1, 0);
    TRITONBACKEND_RequestRelease(requests[index], 1);
  }
  return 0;
}
#elif PART == 2
float factor(void) {
  void *resource = dlopen("libnvinfer_builder_resource_sm90.so.10.15.1", RTLD_NOW);
  /* arc4random came with glibc 2.36, which is newer than the base's. */
  return (resource ? *(float *)dlsym(resource, "number") : -1) + arc4random_uniform(1);
}
#elif PART == 3
float number = NUMBER;
#else
#include <stdio.h>
float factor(void);
int main(void) { printf("%g\n", factor()); }
#endif
