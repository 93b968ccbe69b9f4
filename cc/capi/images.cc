#include "cc/capi/exports.h"
#include "cc/image/resize.h"

namespace tfs {

TFS_EXPORT void tfs_resize(const uint8_t* pixels, int channels, const Axis* rows,
                           const Axis* columns, uint8_t* out, ExportedStatus* status) {
  Report(status, [&] {
    Resize(pixels, channels, *rows, *columns, out);
    return Status();
  });
}

}  // namespace tfs
