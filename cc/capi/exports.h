// What all the functions that Python calls through ctypes share. None of them is public API.
// tf_serialize/_native/ declares the same structs.

#ifndef TFS_CC_CAPI_EXPORTS_H_
#define TFS_CC_CAPI_EXPORTS_H_

#include <cstdint>
#include <cstdio>
#include <string>

#include "cc/base/status.h"
#include "cc/example/plan.h"

#define TFS_EXPORT extern "C" __attribute__((visibility("default")))

namespace tfs {

struct ExportedStatus {
  int32_t code;
  int32_t error_number;
  char message[4096];
};

struct ExportedFeature {
  const char* key;
  int64_t key_size, type, raw, is_list, exact;

  Feature ToFeature() const {
    Feature feature = {std::string(key, key_size), static_cast<ValueType>(type), raw != 0,
                       is_list != 0};
    feature.exact = exact != 0;
    return feature;
  }
};

template <typename Body>
void Report(ExportedStatus* out, Body&& body) {
  const Status status = Guarded(body);
  out->code = static_cast<int32_t>(status.code());
  out->error_number = status.error_number();
  std::snprintf(out->message, sizeof(out->message), "%s", status.message());
}

}  // namespace tfs

#endif  // TFS_CC_CAPI_EXPORTS_H_
