// Opens views. Their handles serve wherever those of files do.

#include "cc/capi/exports.h"
#include "cc/registry/registry.h"
#include "cc/view/mapped.h"
#include "cc/view/segmented.h"

namespace tfs {

// A cut key or, with no `values_per_item`, a kept one.
struct ExportedViewKey {
  const char* name;
  const char* stored_key;
  const char* filler;
  const char* exact_filler;
  int64_t name_size, stored_key_size, filler_size, exact_filler_size;
  int64_t is_list, is_exact, values_per_item, raw_width;
};

namespace {

enum Segmenting : int64_t { kWindows, kEndToEnd, kBestFit };

Recipe RecipeOf(const ExportedViewKey* keys, int64_t count) {
  Recipe recipe;
  for (const ExportedViewKey* key = keys; key != keys + count; ++key) {
    std::string stored(key->stored_key, key->stored_key_size);
    if (key->values_per_item == 0) {
      recipe.kept.push_back({std::move(stored), key->is_list != 0});
      continue;
    }
    recipe.cut.push_back({std::string(key->name, key->name_size), std::move(stored),
                          key->is_list != 0, key->is_exact != 0, key->values_per_item,
                          key->raw_width, std::string(key->filler, key->filler_size),
                          std::string(key->exact_filler, key->exact_filler_size)});
  }
  return recipe;
}

// `make` takes the base, and sets the view.
template <typename Make>
void Open(int64_t base_handle, int64_t* handle, ExportedStatus* status, Make make) {
  Report(status, [&] {
    SharedRecords base, view;
    TFS_RETURN_IF_ERROR(FindRecords(base_handle, &base));
    TFS_RETURN_IF_ERROR(make(std::move(base), &view));
    *handle = TheRegistry().records.Add(std::move(view));
    return Status();
  });
}

}  // namespace

TFS_EXPORT void tfs_view_select(int64_t base_handle, const int64_t* rows, int64_t count,
                                int64_t* handle, ExportedStatus* status) {
  Open(base_handle, handle, status, [&](SharedRecords base, SharedRecords* view) {
    return Select(std::move(base), {rows, rows + count}, view);
  });
}

TFS_EXPORT void tfs_view_slice(int64_t base_handle, int64_t first, int64_t step, int64_t count,
                               int64_t* handle, ExportedStatus* status) {
  Open(base_handle, handle, status, [&](SharedRecords base, SharedRecords* view) {
    return Slice(std::move(base), first, step, count, view);
  });
}

TFS_EXPORT void tfs_view_repeat(int64_t base_handle, int64_t size, int64_t* handle,
                                ExportedStatus* status) {
  Open(base_handle, handle, status, [&](SharedRecords base, SharedRecords* view) {
    return Repeat(std::move(base), size, view);
  });
}

TFS_EXPORT void tfs_view_interleave(int64_t first_handle, int64_t second_handle, int64_t* handle,
                                    ExportedStatus* status) {
  Open(first_handle, handle, status, [&](SharedRecords first, SharedRecords* view) {
    SharedRecords second;
    TFS_RETURN_IF_ERROR(FindRecords(second_handle, &second));
    return Interleave(std::move(first), std::move(second), view);
  });
}

// There is a length for each row of the base. Only windows have a `step`.
TFS_EXPORT void tfs_view_segments(int64_t base_handle, const ExportedViewKey* keys,
                                  int64_t num_keys, const int32_t* lengths, int64_t how,
                                  int64_t length, int64_t step, int64_t* handle,
                                  ExportedStatus* status) {
  Open(base_handle, handle, status, [&](SharedRecords base, SharedRecords* view) {
    Recipe recipe = RecipeOf(keys, num_keys);
    recipe.length = length;
    recipe.adds_segment_keys = how != kWindows;
    Lengths own(lengths, lengths + base->size());
    auto segmenter = how == kWindows    ? Windows(own, length, step)
                     : how == kEndToEnd ? EndToEnd(own, length)
                                        : BestFit(std::move(own), length);
    return Segmented(std::move(base), std::move(recipe), std::move(segmenter), view);
  });
}

TFS_EXPORT void tfs_view_lengths(int64_t base_handle, const ExportedViewKey* keys, int64_t num_keys,
                                 int64_t first, int64_t count, int32_t* lengths,
                                 ExportedStatus* status) {
  Report(status, [&] {
    SharedRecords base;
    TFS_RETURN_IF_ERROR(FindRecords(base_handle, &base));
    return MeasureLengths(base, RecipeOf(keys, num_keys).cut, {first, first + count}, lengths);
  });
}

}  // namespace tfs
