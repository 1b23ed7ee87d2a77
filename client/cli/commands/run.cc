#include <weightd/weightd.h>

#include <cstdlib>

#include "client/cli/commands/all.h"
#include "client/cli/terminal/output.h"
#include "common/base/text.h"
#include "common/os/launch.h"
#include "common/os/mapping.h"
#include "common/os/process.h"

namespace weightd::cli {
namespace {

constexpr const char* kRunDetails =
    R"(Anything on a shared libggml-base, such as llama-server, llama-cpp-python and their
children, then shares the weights that it repacks or reads into private memory.
The first worker prepares them as always, and later ones map that copy.
Whatever cannot be shared runs as it would have, and one line says why.

weightctl becomes the command, so signals and the exit status are the command's own.

Examples:
  weightctl run llama-server -m model.gguf --port 8081
  weightctl run -- gunicorn --workers 8 app:app)";

constexpr std::chrono::seconds kTimeToLoad{60};

Result<std::string> FindPreload() {
  const std::filesystem::path library =
      TRY(os::LibraryThatHas(weightd_version())).replace_filename("libweightd_preload.so");
  if (!os::IsPresent(library))
    return Fail(Code::kNotFound, "{} is missing; install it again", Quoted(library.string()));
  if (library.string().find_first_of(" :") == std::string::npos) return library.string();
  return Fail(Code::kInvalid, "LD_PRELOAD cannot name {}; move it to a path with no space or colon",
              Quoted(library.string()));
}

// Only a program that has ggml's own code has this message of its allocator's.
bool HasGgmlInside(const std::string& program) {
  constexpr std::string_view kMark = "not enough space in the context's memory";
  const Result<os::File> file = os::File::Open(os::FindProgram(program));
  const Result<os::FileIdentity> identity = file.ok() ? file->Identity() : file.error();
  if (!identity.ok()) return false;
  const Result<os::Mapping> code = os::Mapping::Map(*file, identity->bytes, os::Access::kRead);
  if (!code.ok()) return false;
  const std::string_view text(reinterpret_cast<const char*>(code->data()), code->size());
  // In two parts, or this program would have it too.
  return text.find(std::string(kMark) + " pool") != std::string_view::npos;
}

class RunEngine final : public Command {
 public:
  Help help() const override {
    return {"run", "Run an engine so that its workers share the weights that they prepare",
            kRunDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Rest("COMMAND", command_, "The engine's command line, unchanged");
  }

  Status Run(const Globals& globals) const override {
    if (command_.empty())
      return Fail(Code::kInvalid, "there is no command to run; see `weightctl run --help`");
    const Error failure = os::Become(command_, VariablesFor(globals));
    Complain(failure.message);
    constexpr int kAbsent = 127;  // As a shell has them.
    constexpr int kNotRunnable = 126;
    std::_Exit(failure.code == Code::kNotFound ? kAbsent : kNotRunnable);
  }

 private:
  os::Variables VariablesFor(const Globals& globals) const {
    os::Variables variables;
    if (!globals.runtime_dir.empty())
      variables["WEIGHTD_RUNTIME_DIR"] = std::filesystem::absolute(globals.runtime_dir).string();
    const std::string& program = command_.front();
    const Result<std::string> preload = FindPreload();
    if (!preload.ok()) {
      Complain("the weights stay private: " + preload.error().message);
      return variables;
    }
    // After the user's own, since an allocator or a sanitizer may insist on being first.
    const std::optional<std::string> earlier = os::Environment("LD_PRELOAD");
    variables["LD_PRELOAD"] = earlier ? *earlier + ":" + *preload : *preload;
    if (HasGgmlInside(program)) {
      Complain(
          fmt::format("the weights stay private: {} links ggml statically; use a build with "
                      "a shared libggml-base",
                      Quoted(program)));
    } else if (!os::FindProgram(program).empty()) {
      os::ComplainUnlessHeardFrom(
          fmt::format("weightctl: nothing has been shared: no process of {} has used a shared "
                      "libggml-base; torch and ONNX Runtime need the Python package\n",
                      Quoted(program)),
          kTimeToLoad);
    }
    return variables;
  }

  std::vector<std::string> command_;
};

}  // namespace

std::unique_ptr<Command> RunCommand() { return std::make_unique<RunEngine>(); }

}  // namespace weightd::cli
