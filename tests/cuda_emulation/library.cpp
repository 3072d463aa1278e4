#include "deform_attn/launch.cu"

daod::Record daod::shared_records[emulation::kSharedBytes / sizeof(daod::Record)];
char* const emulation::shared_memory = reinterpret_cast<char*>(daod::shared_records);
