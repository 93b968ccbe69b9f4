#include "cc/ops/column_inputs.h"

#include <algorithm>

namespace tfs {
namespace {

// Far more than memory holds. Only tensors with no elements can claim more rows.
constexpr int64_t kMaxRows = int64_t{1} << 40;

Status ReadOffsets(const Feature& feature, const Tensor& tensor, Offsets* offsets) {
  if (tensor.rank() != 1 || tensor.dim(0) == 0) {
    return FeatureError(feature, ": offsets must be a vector of at least one entry");
  }
  *offsets = {tensor.data<char>(), tensor.dim(0), tensor.type() == TF_INT64 ? 8 : 4};
  return {};
}

}  // namespace

OpDefinition WithColumnInputs(OpDefinition op) {
  op.inputs.insert(op.inputs.begin(),
                   {"values: value_types", "offsets: offset_types", "present: num_masks * bool"});
  op.attributes.insert(op.attributes.end(),
                       {"value_types: list(type) >= 1", "offset_types: list({int32, int64}) >= 0",
                        "num_masks: int >= 0", "keys: list(string)", "layouts: list(int)",
                        "rows: {'batch', 'single', 'auto'} = 'batch'",
                        "sequence_example: bool = false", "keys_hash: int = 0"});
  return op;
}

Status ColumnInputs::Init(Attributes& attributes) {
  const std::vector<std::string> keys = attributes.Strings("keys");
  const std::vector<int64_t> layouts = attributes.Ints("layouts");
  const std::vector<TF_DataType> types = attributes.Types("value_types");
  const int first_mask = types.size() + attributes.Types("offset_types").size();
  num_inputs_ = first_mask + attributes.Int("num_masks");
  const std::string rows = attributes.String("rows");
  const bool sequence_example = attributes.Bool("sequence_example");
  TFS_RETURN_IF_ERROR(attributes.status());
  if (keys.size() != types.size() || layouts.size() != types.size()) {
    return InvalidArgument("values, keys and layouts must be equally long, but have ", types.size(),
                           ", ", keys.size(), " and ", layouts.size(), " entries");
  }
  rows_ = rows == "batch" ? Rows::kBatch : rows == "single" ? Rows::kSingle : Rows::kAuto;

  std::vector<Feature> features;
  int next_offsets = types.size();
  int next_mask = first_mask;
  for (size_t i = 0; i < keys.size(); ++i) {
    const int64_t layout = layouts[i];
    Source source = {{keys[i], static_cast<ValueType>(types[i]), (layout & kRaw) != 0,
                      (layout & kFeatureList) != 0, (layout & kNoKind) != 0,
                      (layout & kExact) != 0}};
    if (layout & ~kKnownLayouts) {
      return FeatureError(source.feature, ": layout ", layout, " needs a newer tf_serialize");
    }
    source.values = i;
    if (layout & kRowOffsets) source.row_offsets = next_offsets++;
    if (layout & kStepOffsets) source.step_offsets = next_offsets++;
    if (layout & kPresence) source.present = next_mask++;
    if (next_offsets > first_mask || next_mask > num_inputs_) {
      return FeatureError(source.feature, ": its layout calls for an input that is not there");
    }
    features.push_back(source.feature);
    sources_.push_back(std::move(source));
  }
  if (next_offsets != first_mask || next_mask != num_inputs_) {
    return InvalidArgument("there are more offsets or masks than the layouts call for");
  }
  return Plan::Create(std::move(features),
                      sequence_example ? Message::kSequenceExample : Message::kExample, &plan_);
}

bool ColumnInputs::HasScalar(const std::vector<Tensor>& tensors) const {
  return std::any_of(sources_.begin(), sources_.end(), [&](const Source& source) {
    return tensors[source.values].rank() == 0 ||
           (source.present >= 0 && tensors[source.present].rank() == 0);
  });
}

Status ColumnInputs::ReadColumn(const Source& source, TensorBatch* out, int64_t* num_rows) const {
  const Feature& feature = source.feature;
  const Tensor& values = out->tensors[source.values];
  Column& column = out->batch.columns.emplace_back();
  if (source.row_offsets >= 0) {
    TFS_RETURN_IF_ERROR(
        ReadOffsets(feature, out->tensors[source.row_offsets], &column.row_offsets));
  }
  if (source.step_offsets >= 0) {
    TFS_RETURN_IF_ERROR(
        ReadOffsets(feature, out->tensors[source.step_offsets], &column.step_offsets));
    if (!column.row_offsets && !out->single) {
      return FeatureError(feature, ": step offsets need row offsets");
    }
  }

  // The leading dimensions count the items, and the others make up one item.
  const bool has_offsets = column.row_offsets || column.step_offsets;
  const int leading = has_offsets ? 1 : !out->single + feature.is_list;
  if (values.rank() < leading) {
    return FeatureError(feature, " has rank ", values.rank(), ", but needs a dimension for its ",
                        feature.is_list ? "steps" : "rows",
                        out->single || leading == 1 ? "" : " after the one for its rows");
  }
  column.num_items = 1;
  for (int d = 0; d < leading; ++d) column.num_items *= values.dim(d);
  column.item_size = column.num_items == 0 ? 0 : values.Count(leading);
  if (feature.type == ValueType::kString) {
    column.values = out->strings.emplace_back(values.Strings()).data();
  } else {
    column.values = values.data<char>();
  }

  if (column.row_offsets) {
    *num_rows = column.row_offsets.size - 1;
  } else {
    *num_rows = out->single ? 1 : values.dim(0);
    if (feature.is_list) column.row_size = out->single ? column.num_steps() : values.dim(1);
  }
  if (*num_rows > kMaxRows) return FeatureError(feature, " has too many rows: ", *num_rows);
  if (out->single && *num_rows != 1) {
    return FeatureError(feature, " has ", *num_rows, " rows, but one record is being made");
  }

  if (source.present >= 0) {
    const Tensor& present = out->tensors[source.present];
    if (present.rank() != !out->single || present.Count() != *num_rows) {
      return FeatureError(feature, ": its mask must be ",
                          out->single ? "a scalar" : Concat("a vector of ", *num_rows, " entries"),
                          ", but has rank ", present.rank(), " and ", present.Count(), " entries");
    }
    column.present = present.data<uint8_t>();
  }
  return {};
}

Status ColumnInputs::Read(Call& call, TensorBatch* out) const {
  out->tensors.resize(num_inputs_);
  for (int i = 0; i < num_inputs_; ++i) TFS_RETURN_IF_ERROR(call.Input(i, &out->tensors[i]));
  out->single = rows_ == Rows::kSingle || (rows_ == Rows::kAuto && HasScalar(out->tensors));

  out->batch.columns.reserve(sources_.size());
  for (const Source& source : sources_) {
    int64_t num_rows = 0;
    TFS_RETURN_IF_ERROR(ReadColumn(source, out, &num_rows));
    if (&source != &sources_.front() && num_rows != out->batch.num_rows) {
      return FeatureError(sources_.front().feature, " has ", out->batch.num_rows,
                          " rows, but feature ", Quote(source.feature.key), " has ", num_rows,
                          ". The first dimension is the batch; for one record, use ",
                          plan_.message() == Message::kExample
                              ? "serialize_single_example"
                              : "serialize_single_sequence_example");
    }
    out->batch.num_rows = num_rows;
  }
  return plan_.CheckSizes(out->batch);
}

}  // namespace tfs
