#include "assignment/cuda.cu"
#include "bias_relu/cuda.cu"
#include "nms/cuda.cu"
#include "overlap/cuda.cu"
#include "probe/cuda.cu"
#include "roi_align/cuda.cu"
#undef __shared__
#define __shared__  // this operator's shared memory is dynamic: it is defined below
#include "deform_attn/cuda.cu"

daod::Record daod::shared_records[emulation::kSharedBytes / sizeof(daod::Record)];
char* const emulation::shared_memory = reinterpret_cast<char*>(daod::shared_records);
