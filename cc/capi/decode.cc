// Decodes records into NumPy arrays. That takes up to three calls, because the size of some arrays
// is known only after decoding, and because bytes objects can be made only with the GIL.

#include "cc/capi/exports.h"
#include "cc/example/decoder.h"
#include "cc/read/pass.h"
#include "cc/registry/registry.h"

namespace tfs {
namespace {

// Longer strings are copied into their objects later, without the GIL.
constexpr size_t kMaxBytesWithGil = 512;

}  // namespace

struct ExportedPass {
  std::shared_ptr<Pass> pass;
};

struct ExportedDecoder {
  std::unique_ptr<Decoder> decoder;
  std::shared_ptr<Pass> pass;  // It outlives `held`.
  HeldWindows held;
};

struct ExportedRequest {
  ExportedFeature feature;
  int64_t size;
  int64_t optional;
  const int64_t* packing;
  int64_t packing_size;
};

// The arrays for one column. Those that it does not have are null.
struct ExportedArrays {
  char* values;
  char* row_offsets;
  char* step_offsets;
  char* present;
};

struct ExportedCounts {
  int64_t values;
  int64_t step_offsets;
};

TFS_EXPORT void tfs_pass_create(int64_t handle, int64_t shuffle, uint64_t seed, uint64_t epoch,
                                int64_t part, int64_t num_parts, int64_t reads_ahead,
                                ExportedPass** out, ExportedStatus* status) {
  Report(status, [&] {
    std::shared_ptr<const Records> set;
    TFS_RETURN_IF_ERROR(FindRecords(handle, &set));
    const OrderOptions options = {shuffle != 0, seed, epoch, part, num_parts};
    *out = new ExportedPass{std::make_shared<Pass>(std::move(set), options, reads_ahead != 0)};
    return Status();
  });
}

TFS_EXPORT void tfs_pass_delete(ExportedPass* pass) { delete pass; }

TFS_EXPORT void tfs_decoder_create(const ExportedRequest* from, int64_t count,
                                   ExportedDecoder** out, ExportedStatus* status) {
  Report(status, [&] {
    std::vector<Request> requests;
    for (; count > 0; ++from, --count) {
      requests.push_back({from->feature.ToFeature(), from->size, from->optional != 0});
      const int64_t* numbers = from->packing;
      if (!requests.back().packing.Take(numbers, numbers + from->packing_size)) {
        return InvalidArgument("a column's packing is not valid");
      }
    }
    auto exported = std::make_unique<ExportedDecoder>();
    TFS_RETURN_IF_ERROR(Decoder::Create(requests, &exported->decoder));
    *out = exported.release();
    return Status();
  });
}

// Gives the DataType and the rank of a TensorProto.
TFS_EXPORT void tfs_tensor_describe(const char* message, int64_t size, int64_t* type, int64_t* rank,
                                    ExportedStatus* status) {
  Report(status, [&] {
    TensorProto tensor;
    TFS_RETURN_IF_ERROR(tensor.Parse({message, static_cast<size_t>(size)}));
    *type = static_cast<int64_t>(tensor.type());
    *rank = tensor.dims().size();
    return Status();
  });
}

TFS_EXPORT void tfs_decoder_delete(ExportedDecoder* decoder) { delete decoder; }

// Decodes `count` records: the given `rows` of the set or, if that is null, the pass's positions
// from `first` on. The direct columns go into `direct`.
TFS_EXPORT void tfs_decode(ExportedDecoder* exported, const ExportedPass* pass, const int64_t* rows,
                           int64_t first, int64_t count, char* const* direct,
                           ExportedCounts* counts, ExportedStatus* status) {
  Report(status, [&] {
    Decoder& decoder = *exported->decoder;
    HeldWindows& held = exported->held;
    held.clear();
    exported->pass = pass->pass;
    decoder.Start(count, direct);
    TFS_RETURN_IF_ERROR(rows ? pass->pass->ReadRows(rows, count, decoder, &held)
                             : pass->pass->Read({first, first + count}, decoder, &held));
    for (const ColumnBuilder& column : decoder.columns()) {
      *counts++ = {column.num_values(), static_cast<int64_t>(column.step_offsets().size())};
    }
    return Status();
  });
}

// Puts a bytes object in each entry of the arrays for strings. The GIL must be held. The library
// does not link to Python, so it is given PyBytes_FromStringAndSize and Py_DecRef.
TFS_EXPORT void tfs_decoder_make_bytes(const ExportedDecoder* exported,
                                       const ExportedArrays* arrays,
                                       char* (*new_bytes)(const char*, size_t),
                                       void (*release)(char*)) {
  for (const ColumnBuilder& column : exported->decoder->columns()) {
    char** const objects = reinterpret_cast<char**>(arrays++->values);
    for (int64_t i = 0; column.codec().is_string() && i < column.num_values(); ++i) {
      const auto string = Load<std::string_view>(column.values(), i);
      char* const made =
          new_bytes(string.size() <= kMaxBytesWithGil ? string.data() : nullptr, string.size());
      // Python has set MemoryError, which ctypes raises.
      if (made == nullptr) return;
      release(std::exchange(objects[i], made));
    }
  }
}

// Fills the rest of the arrays. A bytes object's content starts `bytes_header` into it.
TFS_EXPORT void tfs_decoder_finish(ExportedDecoder* exported, const ExportedArrays* arrays,
                                   int64_t bytes_header) {
  for (const ColumnBuilder& column : exported->decoder->columns()) {
    const ExportedArrays& out = *arrays++;
    const int64_t count = column.num_values();
    if (column.codec().is_string()) {
      for (int64_t i = 0; i < count; ++i) {
        const auto string = Load<std::string_view>(column.values(), i);
        if (string.size() > kMaxBytesWithGil)
          Copy(string, Load<char*>(out.values, i) + bytes_header);
      }
    } else if (!column.request().is_direct()) {
      Copy({column.values(), static_cast<size_t>(count * column.codec().value_width())},
           out.values);
    }
    Copy(BytesOf(column.row_offsets()), out.row_offsets);
    Copy(BytesOf(column.step_offsets()), out.step_offsets);
    Copy(BytesOf(column.present()), out.present);
  }
  exported->held.clear();
  exported->pass.reset();
}

}  // namespace tfs
