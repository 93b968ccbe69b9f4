// The inputs and attributes by which an op receives columns. SavedModels store them, and the ops'
// names, so none may ever change.
//
// Columns are three lists of tensors. `values` has one for each column. `offsets`, which are int32
// or int64, and `present` have entries only for the columns whose layouts call for them. Offsets
// index the first dimension of the values. If a feature list has step offsets, its row offsets
// index those instead. Without offsets, the leading dimensions are the rows and then the steps.
//
//   keys, layouts     One for each column. An unknown bit of a layout is refused.
//   rows              "batch", "single", or "auto": single if an input is a scalar at run time.
//   sequence_example  Which message to write.
//   keys_hash         Any number that differs when the keys do. The kernel ignores it, but eager
//                     mode's cache of kernels shortens long string attributes.

#ifndef TFS_CC_OPS_COLUMN_INPUTS_H_
#define TFS_CC_OPS_COLUMN_INPUTS_H_

#include <string_view>
#include <vector>

#include "cc/example/plan.h"
#include "cc/ops/kernel.h"

namespace tfs {

// The bits of an entry of the attribute `layouts`. SavedModels store them.
enum Layout : int64_t {
  kRowOffsets = 1,
  kPresence = 2,
  kRaw = 4,
  kFeatureList = 8,
  kStepOffsets = 16,
  kNoKind = 32,
  kExact = 64,
  kKnownLayouts = 127,
};

// Puts the columns' inputs ahead of the op's own, and adds their attributes.
OpDefinition WithColumnInputs(OpDefinition op);

// One call's columns, with the tensors that hold their memory.
struct TensorBatch {
  Batch batch;
  bool single = false;  // One record, whose tensors have no batch dimension.
  std::vector<Tensor> tensors;
  std::vector<std::vector<std::string_view>> strings;
};

class ColumnInputs {
 public:
  Status Init(Attributes& attributes);

  const Plan& plan() const { return plan_; }
  int num_inputs() const { return num_inputs_; }

  // The batch has passed Plan::CheckSizes().
  Status Read(Call& call, TensorBatch* out) const;

 private:
  enum class Rows { kBatch, kSingle, kAuto };

  // Which of the op's inputs belong to a feature; -1 for one that it lacks.
  struct Source {
    Feature feature;
    int values = -1;
    int row_offsets = -1;
    int step_offsets = -1;
    int present = -1;
  };

  bool HasScalar(const std::vector<Tensor>& tensors) const;
  Status ReadColumn(const Source& source, TensorBatch* out, int64_t* num_rows) const;

  Plan plan_;
  std::vector<Source> sources_;
  int num_inputs_ = 0;
  Rows rows_ = Rows::kBatch;
};

}  // namespace tfs

#endif  // TFS_CC_OPS_COLUMN_INPUTS_H_
