// The flags of the commands that store datasets and compute on them.
#include "console/flags/command_group.hpp"
#include "protocol/messages/limits.hpp"

namespace warmgrid::cli {
namespace {

class DataCommands : public CommandGroup {
 public:
  DataCommands(CLI::App& program, Invocation& invocation) : CommandGroup(program, invocation) {
    add_dataset_commands();
    add_exec();
    add_knn();
  }

 private:
  static void add_check(CLI::App& command, double& share) {
    const auto read = [&share](const std::string& text) { share = text == "all" ? 1 : parse_share(text); };
    command
        .add_option_function<std::string>(
            "--check", read, "Repeat this share of the tasks on another peer: all, or such as 10%")
        ->type_name("SHARE");
  }

  static void add_text_options(CLI::App& command, TextOptions& text) {
    command.add_option("--encoding", text.encoding, "Of text that is not UTF-8, such as cp1252")
        ->type_name("E");
    command.add_option("--delimiter", text.delimiter, "Between a table's cells: a character, or tab")
        ->type_name("C");
    command
        .add_option_function<std::uint32_t>(
            "--skip-rows", [&text](std::uint32_t lines) { text.skip_rows = lines; },
            "Lines to pass over at the top of each file")
        ->transform(decimal(0, 1'000'000))
        ->type_name("N");
    command
        .add_option("--quoting", text.quoting,
                    "Whether quotes enclose cells (default: on for CSV, off for TSV)")
        ->type_name("on|off");
    command.add_option("--units", text.units, "What to do with the row under the header")
        ->type_name("keep|drop");
    command.add_option("--totals", text.totals, "What to do with a table's last row")->type_name("keep|drop");
  }

  void add_dataset_commands() {
    CLI::App& load =
        add(program_, "put", "Load files into the peers' memory as a dataset", [&] { return put(put_); });
    load.footer(
        "Text lines, CSV, TSV, JSON Lines, FASTA, FASTQ, .npy, IDX and .fvecs are detected, also if "
        "compressed\n"
        "or alone in a zip or tar archive. Parquet, Arrow and HDF5 need pyarrow or h5py in your Python.\n"
        "NAME=FILE, for each of several arrays, cuts them at the same rows.\n"
        "Putting a name again replaces it atomically, and sends only the shards that changed.");
    load.add_flag("--append", put_.options.append, "Add the rows to those that the dataset has");
    load.add_flag("--table", put_.as_table, "Give the columns of CSV or TSV their types; needs pyarrow");
    add_dataset_name(load, put_.name);
    load.add_option("FILE", put_.files, "The files or folders, in order; - is stdin")
        ->required()
        ->type_name("");
    load.add_option("--format", put_.options.format,
                    "lines, csv, tsv, jsonl, fasta, fastq, npy, idx, fvecs, bvecs, files, records:BYTES, or "
                    "TYPE:WIDTH such as float32:128")
        ->type_name("F");
    add_text_options(load, put_.options.text);
    add_size_option(load, "--shard-size", put_.options.shard_size,
                    "Such as 4MiB (default: 1 to 32 MiB, by the size of the data)");
    load.add_option("--replicas", put_.options.replicas, "How many peers hold each shard (default: 2)")
        ->transform(decimal(1U, limits::replicas))
        ->type_name("N");

    CLI::App& save =
        add(program_, "get", "Write a dataset to a file, decompressed", [&] { return get(name_, output_); });
    add_dataset_name(save, name_);
    save.add_option("-o,--output", output_, "The file, whose ending counts for a typed table; - is stdout")
        ->required()
        ->type_name("FILE");

    add(program_, "ls", "List the datasets", [&] {
      return list(json_);
    }).add_flag("--json", json_, "Print JSON");
    CLI::App& copies = add(program_, "replicas", "Change how many peers hold each shard of a dataset",
                           [&] { return set_replicas(name_, put_.options.replicas); });
    add_dataset_name(copies, name_);
    copies.add_option("N", put_.options.replicas, "From 1 to 16")
        ->required()
        ->transform(decimal(1U, limits::replicas))
        ->type_name("");
    for (const bool undo : {false, true}) {
      CLI::App& command =
          add(program_, undo ? "unshare" : "share",
              undo ? "Keep other users from reading a dataset" : "Let other users read a dataset",
              [this, undo] { return share(name_, words_, undo); });
      add_dataset_name(command, name_);
      command.add_option("USER", words_, "Their names or ids (default: everyone)")->type_name("");
    }
    add_dataset_name(add(program_, "rm", "Remove a dataset", [&] { return remove(name_); }), name_);
  }

  void add_exec() {
    CLI::App& command =
        add(program_, "exec", "Run a command once for each shard, with the shard on its stdin", [&] {
          exec_.command = invocation_.passed_on;
          return exec(exec_);
        });
    command.footer(
        "Example: warmgrid exec books --reduce sum -- wc -l\n"
        "The command runs in a sandbox, with no shell, and sees the peer's programs but not your files.\n"
        "Exit status 1 with nothing on stderr means \"no match\", as for grep: the run goes on, and\n"
        "exits with 1 only if every shard did. Any other failure ends the run.");
    add_dataset_name(command, exec_.name);
    command
        .add_option("--reduce", exec_.reduce,
                    "concat: the outputs in order (default); sum: add up their numbers")
        ->check(CLI::IsMember({"concat", "sum"}).description(""))
        ->type_name("HOW");
    add_check(command, exec_.check);
    command.add_option("--into", exec_.into, "Make this dataset of the output, where the shards lie")
        ->type_name("NEW");
    command
        .add_option("--format", exec_.format,
                    "With --into: lines (the default), same as the input's, records:BYTES or TYPE:WIDTH")
        ->type_name("F");
    command
        .add_option("--replicas", exec_.replicas, "With --into: how many peers hold each shard (default: 2)")
        ->transform(decimal(1U, limits::replicas))
        ->type_name("N");
    command.add_flag("--strict", exec_.strict, "Let exit status 1 fail the run too");
    add_duration_option(command, "--timeout", exec_.timeout, "Give up after this long, such as 30s");
    add_command(command);
  }

  void add_knn() {
    CLI::App& command =
        add(program_, "knn", "Find the exact nearest rows to each query", [&] { return knn(knn_); });
    command.footer(
        "Prints a line for each query: 0-based rows by Euclidean distance, nearest first, ties by lower "
        "row.");
    add_dataset_name(command, knn_.name);
    command
        .add_option("QUERIES", knn_.queries, "An array, a table, or text with one vector a line; - is stdin")
        ->required()
        ->type_name("");
    command.add_option("-k", knn_.k, "How many rows for each query (default: 10)")
        ->transform(decimal(1, 65536))
        ->type_name("K");
    command.add_option("--format", knn_.format, "Of the queries, as are the six flags below")->type_name("F");
    add_text_options(command, knn_.text);
    command.add_option("--columns", knn_.columns, "The table's columns to compare, by name or number from 1")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("A,B");
    command.add_option("--batch", knn_.batch, "Queries in a round (default: 256)")
        ->transform(decimal(1, 65536))
        ->type_name("N");
    add_check(command, knn_.check);
    command.add_flag("--distances", knn_.distances, "Print ROW:SQUARED_DISTANCE");
  }

  PutArguments put_;
  ExecArguments exec_;
  KnnArguments knn_;
  std::string name_;
  std::string output_;
  std::vector<std::string> words_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<CommandGroup> add_data_commands(CLI::App& program, Invocation& invocation) {
  return std::make_unique<DataCommands>(program, invocation);
}

}  // namespace warmgrid::cli
