// The scripts know no command: each passes the line to `weightctl complete`, and shows its answer.
#include "client/cli/commands/all.h"
#include "client/cli/terminal/output.h"

namespace weightd::cli {
namespace {

constexpr const char* kCompletionDetails =
    R"(Completes commands, options, their choices, and the names of loaded models.
The package installs all three scripts.

Examples:
  source <(weightctl completion bash)
  source <(weightctl completion zsh)
  weightctl completion fish | source)";

constexpr std::string_view kBashScript = R"~(# bash completion for weightctl
_weightctl() {
  local kind typed word
  COMPREPLY=()
  {
    IFS=$'\t' read -r kind typed
    case $kind in
      files) compopt -o default 2>/dev/null ;;
      folders) compopt -o dirnames 2>/dev/null ;;
    esac
    # Bash replaces only $2, which is what follows the last = or : of the word.
    local kept=${typed%"$2"}
    [[ $typed == *"$2" ]] || kept=
    while IFS=$'\t' read -r word _; do
      [[ $word == *: ]] && compopt -o nospace 2>/dev/null
      word=${word#"$kept"}
      [[ -n $word ]] && printf -v word %q "$word"
      COMPREPLY+=("$word")
    done
  } < <("${1/#\~\//$HOME/}" complete "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
  return 0
}
complete -F _weightctl weightctl
)~";

constexpr std::string_view kZshScript = R"~(#compdef weightctl
_weightctl() {
  local line entry
  local -a answer whole unfinished
  answer=("${(@f)$(${(Q)~words[1]} complete "${(j: :)words[1,CURRENT-1]} $PREFIX" 2>/dev/null)}")
  case $answer[1] in
    files*) compset -P '--*='; _files ;;
    folders*) compset -P '--*='; _files -/ ;;
    *)
      for line in "${(@)answer[2,-1]}"; do
        entry=${${line%%$'\t'*}//:/\\:}
        [[ $line == *$'\t'?* ]] && entry+=:${line#*$'\t'}
        if [[ ${line%%$'\t'*} == *: ]]; then unfinished+=("$entry"); else whole+=("$entry"); fi
      done
      _describe weightctl whole -- unfinished -S ''
      ;;
  esac
}
if [[ $funcstack[1] == _weightctl ]]; then _weightctl "$@"; else compdef _weightctl weightctl; fi
)~";

constexpr std::string_view kFishScript = R"~(# fish completion for weightctl
function __weightctl_complete
    set -l program (commandline -opc)[1]
    command -q $program; or set program weightctl
    set -l answer ($program complete (commandline -cp | string collect) 2>/dev/null)
    switch "$answer[1]"
        case 'files*'
            __fish_complete_path (commandline -ct)
        case 'folders*'
            __fish_complete_directories (commandline -ct) ''
        case '*'
            string join \n -- $answer[2..]
    end
end
complete -c weightctl -f -a '(__weightctl_complete)'
)~";

class Completion final : public Command {
 public:
  Help help() const override {
    return {"completion", "Print the script that makes Tab work in a shell", kCompletionDetails};
  }

  void Declare(Arguments& arguments) override {
    arguments.Required("SHELL", {"bash", "zsh", "fish"}, shell_, "bash, zsh or fish");
  }

  Status Run(const Globals&) const override {
    if (shell_ == "bash") return Print(kBashScript);
    return Print(shell_ == "zsh" ? kZshScript : kFishScript);
  }

 private:
  std::string shell_;
};

}  // namespace

std::unique_ptr<Command> CompletionCommand() { return std::make_unique<Completion>(); }

}  // namespace weightd::cli
