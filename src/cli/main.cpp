#include <omp.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/standard_streams.hpp"
#include "cli/commands.hpp"
#include "cli/completion.hpp"
#include "cli/version.hpp"
#include "config/assignments.hpp"
#include "plan/cards.hpp"
#include "train/export_model.hpp"
#include "train/stop_request.hpp"
#include "tune/worker.hpp"

namespace snug {
namespace {

constexpr const char* kCompletionCommand = "completion";

// Each override is taken as soon as it is parsed, since the order of --set and --unset matters.
void add_overrides(CLI::App& command, std::vector<Assignment>& overrides) {
  const auto add_override = [&](const char* flag, const char* type, Assignment (*parse)(std::string_view),
                                const char* meaning) {
    const auto take = [&overrides, parse](const std::string& argument) { overrides.push_back(parse(argument)); };
    command.add_option_function<std::string>(flag, take, meaning)->type_name(type)->trigger_on_parse();
  };
  add_override("--set", "KEY=VALUE", parse_override, "Overrides a key of the config; may be repeated");
  add_override("--unset", "KEY", parse_unset, "Drops a key of the file or of an earlier --set; may be repeated");
}

CLI::App* add_command(CLI::App& app, const char* name, const char* help, ConfigArguments& config) {
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option("CONFIG", config.file, "A TOML file; `snug options` lists its keys")->required();
  add_overrides(*command, config.overrides);
  return command;
}

// The arguments in reverse order, as CLI11 takes them. CLI11 would give "--prompt=" the next word as its value, so that
// is split into the flag and an empty word.
std::vector<std::string> words_to_parse(int argc, char** argv) {
  std::vector<std::string> words;
  for (int at = 1; at < argc; ++at) {
    const std::string word = argv[at];
    const bool is_prompt = !words.empty() && (words.back() == "--prompt" || words.back() == "--system");  // any text
    if (!is_prompt && word.starts_with("--") && word.find('=') == word.size() - 1) {
      words.push_back(word.substr(0, word.size() - 1));
      words.emplace_back();
    } else {
      words.push_back(word);
    }
  }
  std::reverse(words.begin(), words.end());
  return words;
}

ExitStatus run(const World& world, int argc, char** argv) {
  CLI::App app("snug trains language models in the memory that you have.", "snug");
  app.set_version_flag("--version", describe_version,
                       "Print the version, the commit, the CUDA architectures and the libraries");
  app.require_subcommand(0, 1);
  ConfigArguments config;

  ExitStatus status = ExitStatus::done;
  bool allows_changes = false;
  CLI::App* command = add_command(app, "train", "Train a model; the same command again resumes", config);
  command->add_flag("--allow-changes", allows_changes, "Resume although a setting that alters the maths has changed");
  command->callback([&] { status = train_command(world, config, allows_changes); });

  BenchArguments bench;
  command = add_command(app, "bench", "Time whole optimizer steps; needs no data and no weights", config);
  command->add_option("--steps", bench.steps, "Steps to time")->check(CLI::Range(1, 1'000'000))->capture_default_str();
  command->add_flag("--profile", bench.profile, "Also time each kind of op beside its bound, and name the limit");
  command->add_flag("--json", bench.json, "Print one JSON object");
  command->callback([&] { bench_command(world, config, bench); });

  PlanArguments plan;
  command =
      add_command(app, "plan", "Show the memory and the time that a run needs; needs no GPU, data or weights", config);
  std::vector<std::string> cards;
  for (const Card& card : known_cards()) cards.emplace_back(card.name);
  command->add_option("--gpu", plan.gpu, "Plan for this card and its memory, and estimate the time")
      ->check(CLI::IsMember(cards));
  command->add_flag("--json", plan.json, "Print one JSON object");
  command->add_option("--html", plan.html, "Also write a page that shows every buffer and op")->type_name("FILE");
  command->add_option("--ranks", plan.ranks, "Plan for one of this many ranks")->check(CLI::Range(1, 65536));
  command->add_option("--ranks-per-node", plan.ranks_per_node, "How many of them share a host (default: up to 8)")
      ->check(CLI::Range(1, 65536));
  command->callback([&] { plan_command(world, config, plan); });

  DataArguments data;
  command = add_command(app, "data", "Show what a run would train on; needs no GPU and no weights", config);
  command->add_option("--rows", data.rows, "Rows to show")->check(CLI::Range(0, 1'000'000'000))->capture_default_str();
  command->add_flag("--json", data.json, "Print one JSON object");
  command->callback([&] { data_command(world, config, data); });

  bool eval_json = false;
  command = add_command(app, "eval", "Measure the loss of model.from on the held-out data", config);
  command->add_flag("--json", eval_json, "Print one JSON object");
  command->callback([&] { eval_command(world, config, eval_json); });

  bool doctor_json = false;
  command = add_command(app, "doctor", "Check the kernels and a config; without one, show the machine too", config);
  command->get_option("CONFIG")->required(false);
  command->add_flag("--json", doctor_json, "Print one JSON object");
  command->callback([&] { doctor_command(world, config, doctor_json); });

  SampleRequest request;
  command = app.add_subcommand("sample", "Continue a text with a model, or chat with it");
  command->add_option("MODEL", request.model, "A Hugging Face folder, a checkpoint, adapters or a hub id")->required();
  const auto add_text = [&](const char* flag, std::optional<std::string>& text, const char* help) {
    command->add_option_function<std::string>(
        flag, [&text](const std::string& given) { text = given; }, help);
  };
  add_text("--prompt", request.prompt, "The text to continue; it may be empty");
  command->add_flag("--chat", request.chat,
                    "Take the prompt as a user's message, and print the reply. Without one, hold a conversation");
  add_text("--system", request.system, "The system message of a chat");
  command->add_option("--tokens", request.tokens, "The most tokens to add")
      ->check(CLI::Range(1, 1'000'000'000))
      ->capture_default_str();
  const CLI::Validator number = CLI::Number.description("");  // without it, an empty value is taken for 0
  command->add_option("--temperature", request.sampler.temperature, "0 takes the likeliest token")
      ->check(number)
      ->capture_default_str();
  command->add_option("--top-p", request.sampler.top_p, "Draw from the likeliest tokens with this much probability")
      ->check(number)
      ->capture_default_str();
  command->add_option("--top-k", request.sampler.top_k, "Draw from this many of the likeliest tokens; 0 is all")
      ->check(CLI::Range(0, 1'000'000'000))
      ->capture_default_str();
  command->add_option("--seed", request.sampler.seed, "The same seed gives the same text")
      ->check(number)
      ->capture_default_str();
  const auto choose_device = [&](const std::string& device) {
    request.overrides.push_back({"train.device", "--device " + device, {.scalar = device}});
  };
  command
      ->add_option_function<std::string>("--device", choose_device,
                                         "auto takes the GPU if there is one (default: auto)")
      ->check(CLI::IsMember({"auto", "cuda", "cpu"}));
  add_overrides(*command, request.overrides);
  command->callback([&] { sample_command(world, request); });

  ExportRequest exported;
  std::string dtype;
  command = app.add_subcommand("export", "Write a checkpoint or adapters as a Hugging Face folder");
  command->add_option("MODEL", exported.model, "A checkpoint, a peft folder, a Hugging Face folder or a hub id")
      ->required();
  command->add_option("--out", exported.out, "A folder that holds no model yet")->type_name("DIR")->required();
  command->add_option("--dtype", dtype, "The type of the weights (default: that of the run's final/, or the model's)")
      ->check(CLI::IsMember({"fp32", "bf16"}));
  command->callback([&] {
    if (!dtype.empty()) exported.dtype = dtype == "bf16" ? DType::bf16 : DType::f32;
    if (!world.is_first()) return;
    export_model(exported);
    fmt::print("{}\n", exported.out);
  });

  TokenizeArguments tokenize;
  command = app.add_subcommand("tokenize", "Write text as token files");
  command
      ->add_option("INPUT", tokenize.inputs,
                   "Text or rows: files, folders, globs, hf://datasets/..., or - for standard input")
      ->required();
  command->add_option("--tokenizer", tokenize.tokenizer, "bytes, a folder, a tokenizer.json or a hub id")
      ->type_name("NAME")
      ->required();
  command->add_option("--out", tokenize.out, "An llm.c shard, such as train.bin")->type_name("FILE")->required();
  command->add_option("--column", tokenize.column, "The column of rows that holds the text (default: text)");
  command->add_option("--shard-tokens", tokenize.shard_tokens, "The most tokens in a file; several files are numbered")
      ->check(CLI::Range(1, INT32_MAX))
      ->capture_default_str();
  command->callback([&] { tokenize_command(world, tokenize); });

  app.add_subcommand("options", "List every key of a config, with its default")->callback([&] {
    if (world.is_first()) fmt::print("{}", format_reference(Config().options()));
  });

  std::string shell;
  command = app.add_subcommand(kCompletionCommand, "Print the script that completes snug's commands in a shell");
  command->add_option("SHELL", shell, "Your shell")->check(CLI::IsMember({"bash", "zsh", "fish"}))->required();
  command->callback([&] { fmt::print("{}", completion_script(shell)); });

  if (argc > 1 && argv[1] == kCompleteCommand) {
    fmt::print("{}", list_completions(app, {argv + 2, argv + argc}));
    return status;
  }
  try {
    app.parse(words_to_parse(argc, argv));
  } catch (const CLI::Success& help) {
    if (world.is_first()) app.exit(help);
    flush_results();
    return status;
  } catch (const CLI::ParseError& error) {
    bad_input("{}. Run with --help to see the usage.", error.what());
  }
  if (app.get_subcommands().empty()) bad_input("name a command.\n{}", app.help());
  if (status == ExitStatus::done) flush_results();
  return status;
}

// Completion never joins MPI: a shell inside a job has the launcher's variables, and would wait at each press of Tab
// for ranks that never come.
World join_world(int argc, char** argv) {
  const std::string_view command = argc > 1 ? argv[1] : "";
  if (command == "train") {
    exit_on_stop_signals();  // joining can take long
    give_stop_signals_a_thread();
  }
  return command == kCompleteCommand || command == kCompletionCommand ? World() : World::from_launcher();
}

// By default OpenMP's threads spin for milliseconds between loops, so that a step takes many times as long as soon as
// another program wants a core. The setting is read before main(), so changing it means starting again.
void restart_with_short_spins(char** argv) {
  if (std::getenv("GOMP_SPINCOUNT") != nullptr || std::getenv("OMP_WAIT_POLICY") != nullptr) return;
  if (omp_get_proc_bind() != omp_proc_bind_false) return;  // this thread is bound, and would pass its one core on
  if (setenv("GOMP_SPINCOUNT", "2000", 0) == 0) execv(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), argv);
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == snug::kWorkerCommand) snug::serve_as_kernel_worker();
  snug::restart_with_short_spins(argv);
  try {
    snug::open_closed_standard_streams();
    snug::World world = snug::join_world(argc, argv);
    snug::ExitStatus status{};
    world.guard([&] { status = snug::run(world, argc, argv); });
    world.finish();
    return static_cast<int>(status);
  } catch (const std::exception&) {
    const snug::Error error = snug::current_error();
    snug::log::write(snug::log::Level::error, error.what());
    return static_cast<int>(error.status());
  }
}
