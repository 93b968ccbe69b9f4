#include "cc/example/varint.h"

#include "cc/example/varint_paths.h"

namespace tfs {

const std::vector<VarintPath>& VarintPaths() {
  // Never destroyed: TensorFlow's threads may outlive the static destructors.
  static const auto* const paths = [] {
    auto* found = new std::vector<VarintPath>{{"portable", SelectVarintCodec<PortableVarints>}};
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
      found->push_back({"avx2", Avx2VarintCodec});
    }
#endif
    // TFS_NO_AVX512 is for measuring, on a CPU that has it, what one without it would get.
#if defined(__x86_64__) && !defined(TFS_NO_AVX512)
    if (__builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512vbmi") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("bmi2")) {
      found->push_back({"vbmi2", Vbmi2VarintCodec});
    }
#endif
    return found;
  }();
  return *paths;
}

}  // namespace tfs
