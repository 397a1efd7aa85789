#include "cli/terminal/completion.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/fail.h"

namespace unspool::cli {
namespace {

using Value = Parameter::Value;

/// Lists the models in the hub's cache. All three shells read this line alike.
constexpr std::string_view kListModels =
    R"(sh -c 'ls "${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}" 2>/dev/null' | )"
    R"(sed -n 's,--,/,g; s,^models/,,p')";

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char c : text) {
    if (c == '\\' || special.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

/// In single quotes, as all three shells read them.
std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) {
    word += c == '\'' || c == '\\' ? fmt::format("'\\{}'", c) : std::string(1, c);
  }
  return word + "'";
}

const Parameter* first_positional(const Usage& command) {
  const auto found = std::ranges::find_if_not(command.parameters, &Parameter::is_flag);
  return found == command.parameters.end() ? nullptr : &*found;
}

std::string bash_offer(const Parameter& parameter) {
  switch (parameter.value) {
    case Value::kChoice: return fmt::format("words='{}'", fmt::join(parameter.choices, " "));
    case Value::kFile: return "compopt -o default";
    case Value::kModel: return "words=$(_unspool_models) files=$(_unspool_files \"$word\"); compopt -o plusdirs";
    default: return ":";
  }
}

std::string bash_cases(const Usage& command, std::string_view name) {
  std::string cases, flags;
  for (const Parameter& parameter : command.parameters) {
    if (!parameter.is_flag()) continue;
    flags += ' ' + parameter.name;
    if (parameter.value == Value::kNone) continue;
    cases += fmt::format("    {},{},*) {} ;;\n", name, parameter.name, bash_offer(parameter));
  }
  cases += fmt::format("    {},*,-*) words='{}' ;;\n", name, flags);
  if (const Parameter* first = first_positional(command)) {
    cases += fmt::format("    {},*) {} ;;\n", name, bash_offer(*first));
  }
  return cases;
}

std::string bash_script(const Usage& program) {
  std::string cases = bash_cases(program, ""), names;
  for (const Usage& command : program.commands) {
    cases += bash_cases(command, command.name);
    names += ' ' + command.name;
  }
  return fmt::format(R"sh(_unspool_models() {{ {}; }}
_unspool_files() {{ compgen -f -X '!*.[gG][gG][uU][fF]' -- "$1"; }}

_unspool() {{
  local command='' word=$2 previous=$3 words='' files=''
  if ((COMP_CWORD > 1)); then command=${{COMP_WORDS[1]}}; fi
  # bash splits --flag=value in three.
  if [[ $previous == = ]]; then previous=${{COMP_WORDS[COMP_CWORD - 2]}}; fi
  case $command,$previous,$word in
{}    ,*) words='{}' ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
  if [[ $files ]]; then
    compopt -o filenames
    mapfile -t -O ${{#COMPREPLY[@]}} COMPREPLY < <(printf '%s\n' "$files")
  fi
}}

complete -F _unspool unspool
)sh",
                     kListModels, cases, names);
}

std::string zsh_action(const Parameter& parameter) {
  switch (parameter.value) {
    case Value::kChoice: return fmt::format("({})", fmt::join(parameter.choices, " "));
    case Value::kFile: return "_files";
    case Value::kModel: return "_unspool_models";
    default: return " ";
  }
}

std::string zsh_specs(const Usage& command) {
  std::string specs;
  for (const Parameter& parameter : command.parameters) {
    const bool has_value = parameter.value != Value::kNone;
    std::string spec;
    if (parameter.is_flag()) {
      spec = fmt::format("*{}{}[{}]", parameter.name, has_value ? "=" : "",
                         with_backslashes(parameter.description, "[]:"));
    } else if (parameter.value == Value::kFile) {
      spec = "*";
    }
    if (has_value) spec += fmt::format(":{}:{}", parameter.name, zsh_action(parameter));
    specs += " \\\n      " + shell_word(spec);
  }
  return specs;
}

std::string zsh_script(const Usage& program) {
  std::string cases, commands;
  for (const Usage& command : program.commands) {
    cases += fmt::format("    {}) _arguments -S{} ;;\n", command.name, zsh_specs(command));
    commands += "\n    " + shell_word(command.name + ':' + command.description);
  }
  return fmt::format(R"sh(#compdef unspool

_unspool_models() {{
  local -a models=($({}))
  _alternative 'models:cached model:compadd -a models' 'files:folder or GGUF file:_files -g "*.gguf"'
}}

_unspool_commands() {{
  local -a commands=({}
  )
  _describe command commands
}}

_unspool() {{
  if ((CURRENT == 2)); then
    _arguments ':command:_unspool_commands'{}
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}

# zsh either loads this file from $fpath as the function's body, or is told to source it.
if [[ $funcstack[1] == _unspool ]]; then _unspool "$@"; else compdef _unspool unspool; fi
)sh",
                     kListModels, commands, zsh_specs(program), cases);
}

std::string fish_lines(const Usage& command, std::string_view condition) {
  std::string lines;
  for (const Parameter& parameter : command.parameters) {
    if (!parameter.is_flag() && &parameter != first_positional(command)) continue;
    lines += fmt::format("complete -c unspool -n '{}'", condition);
    if (parameter.is_flag()) {
      lines += fmt::format(" -l {} -d {}", parameter.name.substr(2), shell_word(parameter.description));
      if (parameter.value != Value::kNone) lines += parameter.value == Value::kFile ? " -r" : " -x";
    }
    if (parameter.value == Value::kFile) lines += " -F";
    if (parameter.value == Value::kChoice) lines += fmt::format(" -a '{}'", fmt::join(parameter.choices, " "));
    if (parameter.value == Value::kModel) lines += " -a '(__unspool_models; __fish_complete_suffix .gguf)'";
    lines += '\n';
  }
  return lines;
}

std::string fish_script(const Usage& program) {
  std::string lines = fish_lines(program, "__fish_use_subcommand");
  for (const Usage& command : program.commands) {
    lines += fmt::format("\ncomplete -c unspool -n __fish_use_subcommand -a {} -d {}\n", command.name,
                         shell_word(command.description));
    lines += fish_lines(command, "__unspool_runs " + command.name);
  }
  return fmt::format(R"sh(function __unspool_models
    {}
end

function __unspool_runs
    set -l words (commandline -opc)
    test "$words[2]" = $argv[1]
end

complete -c unspool -f
{})sh",
                     kListModels, lines);
}

}  // namespace

Parameter make_parameter(std::string name, std::string description, std::string_view type) {
  Parameter parameter{.name = std::move(name), .description = std::move(description)};
  if (type.find('|') != std::string_view::npos) {
    parameter.value = Value::kChoice;
    std::istringstream choices{std::string(type)};
    for (std::string choice; std::getline(choices, choice, '|');) parameter.choices.push_back(choice);
  } else if (type == "FILE" || parameter.name == "FILE") {
    parameter.value = Value::kFile;
  } else if (parameter.name == "MODEL") {
    parameter.value = Value::kModel;
  } else if (!type.empty()) {
    parameter.value = Value::kText;
  }
  return parameter;
}

std::string completion_script(std::string_view shell, const Usage& program) {
  if (shell == "bash") return bash_script(program);
  if (shell == "zsh") return zsh_script(program);
  if (shell == "fish") return fish_script(program);
  refuse("there is completion for bash, zsh and fish, but not for \"{}\"", shell);
}

}  // namespace unspool::cli
