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
    return found;
  }();
  return *paths;
}

}  // namespace tfs
