#include <weightd/weightd.h>

#include <algorithm>

#include "client/cli/commands/all.h"
#include "client/cli/rpc/attachment.h"
#include "client/cli/terminal/output.h"
#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace weightd::cli {
namespace {

constexpr const char* kCatDetails =
    R"(The bytes are packed and row-major, and are read through the client library.
Put -- first if a name starts with a dash.

Examples:
  weightctl cat gpt2 wte.weight > wte.bin
  weightctl cat -- gpt2 h.0.ln_1.bias | od -f | head)";

Status PrintPacked(const weightd_tensor& tensor) {
  std::string piece;
  for (uint64_t done = 0; done < tensor.packed_bytes; done += piece.size()) {
    piece.resize(std::min(kMiB, tensor.packed_bytes - done));
    TRY(ReadPacked(tensor, done, piece));
    TRY(Print(piece));
  }
  return {};
}

class Cat final : public Command {
 public:
  Help help() const override {
    return {"cat", "Write a tensor's bytes to standard output", kCatDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("MODEL", model_, "The model's name");
    arguments.RequiredText("TENSOR", tensor_, "The tensor's name");
    arguments.NodeOption("--node", node_,
                         "Read the replica on this NUMA node (default: the nearest)");
  }

  Status Run(const Globals& globals) const override {
    if (os::TerminalColumns(os::Stream::kOutput)) {
      return Fail(Code::kInvalid,
                  "will not write binary data to a terminal; redirect it, or pipe it to `od`");
    }
    const Attachment model = TRY(Attach(model_, globals, node_));
    const weightd_tensor* tensor = weightd_find_tensor(model.get(), tensor_.c_str());
    if (tensor == nullptr) {
      return Fail(Code::kNotFound, "{} has no tensor {}; list them with `weightctl tensors {}`",
                  Quoted(model_), Quoted(tensor_), weightd_model_name(model.get()));
    }
    return PrintPacked(*tensor);
  }

 private:
  std::string model_;
  std::string tensor_;
  std::optional<NodeId> node_;
};

}  // namespace

std::unique_ptr<Command> CatCommand() { return std::make_unique<Cat>(); }

}  // namespace weightd::cli
