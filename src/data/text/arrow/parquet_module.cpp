// libkeel_parquet.so. keel loads it only for a Parquet file, so that nothing else needs Arrow or waits for it.

#include <arrow/api.h>
#include <arrow/io/file.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <numeric>

#include "core/encoding.hpp"
#include "core/json.hpp"
#include "data/text/parquet.hpp"

namespace keel::text {
namespace {

constexpr int64_t kBatchRows = 64;
constexpr int64_t kReadBytes = 1 << 20;

/// Files from Spark, Hive and Impala may leave their strings marked as binary.
bool holds_strings(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DICTIONARY)
    return holds_strings(*static_cast<const arrow::DictionaryType&>(type).value_type());
  return arrow::is_base_binary_like(type.id()) || arrow::is_binary_view_like(type.id());
}

void collect_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const auto& child : field.children) collect_leaves(child, leaves);
}

class ArrowColumn final : public ParquetColumn {
 public:
  ArrowColumn(std::string path, std::string column, Form form)
      : path_(std::move(path)), column_(std::move(column)), form_(form) {
    require_ok(open_file(), [&] { return path_ + " is not a whole Parquet file"; });
    rows_ = file_->parquet_reader()->metadata()->num_rows();
    if (form == Form::none) return;
    std::vector<int> groups(file_->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    require_ok(file_->GetRecordBatchReader(groups, find_leaves()).Value(&batches_),
               [&] { return path_ + ": the first rows cannot be read"; });
  }

  std::optional<std::string> next() override {
    while (batch_ == nullptr || used_ == batch_->num_rows()) {
      const auto which = [&] {
        return concat(path_, ": rows ", row_ + 1, " to ", std::min(rows_, row_ + kBatchRows), " cannot be read");
      };
      used_ = 0;
      require_ok(batches_->ReadNext(&batch_), which);
      if (batch_ == nullptr) {
        require(row_ == rows_, path_, " promises ", rows_, " rows, but has ", row_, "; fetch the file again");
        return std::nullopt;
      }
      require_ok(batch_->Validate(), which);
    }
    ++row_;
    Json value = to_json(*scalar_at(*batch_->column(0), used_++));
    if (form_ == Form::json) return value.dump();
    if (value.is_null()) refuse_value("must be a string, but is null; remove such rows");
    return std::move(value.get_ref<std::string&>());
  }

  [[nodiscard]] std::string place() const override { return concat(path_, ", row ", row_); }
  [[nodiscard]] Strings names() const override {
    Strings all;
    for (const parquet::arrow::SchemaField& field : file_->manifest().schema_fields) all.push_back(field.field->name());
    return all;
  }
  [[nodiscard]] double progress() const override {
    return row_ >= rows_ ? 1 : static_cast<double>(row_) / static_cast<double>(rows_);
  }

 private:
  template <typename Describe>
  static void require_ok(const arrow::Status& status, const Describe& what) {
    if (status.ok()) return;
    const std::string_view reason = status.message();
    throw InputError(what(), " (", reason.substr(0, reason.find('\n')), "); fetch the file again");
  }

  [[noreturn]] void refuse_value(const std::string& fault) const {
    throw InputError(place(), ": the column \"", column_, "\" ", fault);
  }

  /// By default Arrow would hold a whole row group, or read the whole file ahead.
  arrow::Status open_file() {
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_buffer_size(kReadBytes);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(kBatchRows);
    ARROW_ASSIGN_OR_RAISE(const auto input, arrow::io::ReadableFile::Open(path_));
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(input, pages));
    return builder.properties(batches)->Build(&file_);
  }

  /// Parquet stores a nested column as several flat ones.
  [[nodiscard]] std::vector<int> find_leaves() const {
    std::vector<int> leaves;
    for (const parquet::arrow::SchemaField& field : file_->manifest().schema_fields) {
      if (field.field->name() != column_) continue;
      require(leaves.empty(), path_, ": the column \"", column_, "\" is given twice");
      require(form_ == Form::json || holds_strings(*field.field->type()), path_, ": the column \"", column_,
              "\" must hold strings, but holds ", field.field->type()->ToString());
      collect_leaves(field, leaves);
    }
    require(!leaves.empty(), path_, ": there is no column \"", column_, "\" among {", join(names(), ", "),
            "}; name the column that holds the text");
    return leaves;
  }

  [[nodiscard]] std::shared_ptr<arrow::Scalar> checked(arrow::Result<std::shared_ptr<arrow::Scalar>> scalar) const {
    require_ok(scalar.status(), [&] { return place() + " cannot be read"; });
    return scalar.MoveValueUnsafe();
  }

  [[nodiscard]] std::shared_ptr<arrow::Scalar> scalar_at(const arrow::Array& array, int64_t index) const {
    return checked(array.GetScalar(index));
  }

  [[nodiscard]] Json to_json(const arrow::Scalar& value) const {
    const arrow::Type::type type = value.type->id();
    if (!value.is_valid) return nullptr;
    if (type == arrow::Type::DICTIONARY)
      return to_json(*checked(static_cast<const arrow::DictionaryScalar&>(value).GetEncodedValue()));
    if (holds_strings(*value.type)) {
      const std::string_view text = static_cast<const arrow::BaseBinaryScalar&>(value).view();
      const size_t valid = valid_utf8_prefix(text);
      if (valid < text.size()) refuse_value(concat("is not UTF-8 at byte ", valid + 1, "; remove or repair the row"));
      return text;
    }
    if (type == arrow::Type::STRUCT) {
      Json object = Json::object();
      const auto& fields = static_cast<const arrow::StructScalar&>(value).value;
      for (int i = 0; i < std::ssize(fields); ++i) object[value.type->field(i)->name()] = to_json(*fields[i]);
      return object;
    }
    if (arrow::is_list(type)) {
      Json list = Json::array();
      const arrow::Array& items = *static_cast<const arrow::BaseListScalar&>(value).value;
      for (int64_t i = 0; i < items.length(); ++i) list.push_back(to_json(*scalar_at(items, i)));
      return list;
    }
    const bool is_plain = type == arrow::Type::BOOL || arrow::is_numeric(type);
    if (is_plain && Json::accept(value.ToString())) return Json::parse(value.ToString());
    refuse_value(concat("has a ", value.type->ToString(), " that JSON cannot express: ", value.ToString()));
  }

  std::string path_;
  std::string column_;
  Form form_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t used_ = 0;  ///< Rows of `batch_`.
  int64_t row_ = 0;
  int64_t rows_ = 0;
};

}  // namespace
}  // namespace keel::text

keel::text::ParquetColumn* keel_open_parquet(const char* path, const char* column,
                                             keel::text::ParquetColumn::Form form) {
  return new keel::text::ArrowColumn(path, column, form);
}
