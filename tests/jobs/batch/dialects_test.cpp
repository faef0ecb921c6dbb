// The commands of each dialect, as people and programs use them.
#include "tests/jobs/batch/cluster.hpp"

namespace warmgrid::test {
namespace {

using Dialects = Cluster;

TEST_F(Dialects, AnArrayHasItsVariablesNamesAndListings) {
  write("a.sh",
        "\xEF\xBB\xBF#!/bin/bash\r\n#SBATCH --array=1-3,7%2 -H -J sweep\r\nmodule purge\r\necho "
        "$SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $1 $COLOUR $MY_TOKEN\r\n"
        "exit $((SLURM_ARRAY_TASK_ID == 7))\r\n");
  EXPECT_EQ(sh("COLOUR=red MY_TOKEN=hush sbatch --parsable a.sh word 2>&1 | cat"), "1\n");
  EXPECT_EQ(sh("squeue --noheader -o '%i %t %R' -t all -u $(id -un)"), "1_[1-3,7%2] PD (JobHeldUser)\n");
  EXPECT_EQ(sh("scancel 1_2; sacct -o JobID,State,NodeList --parsable2 -j 1"),
            "JobID|State|NodeList\n1_1|PENDING|\n1_2|CANCELLED|\n1_[3,7%2]|PENDING|\n");
  sh("scontrol release 1");
  await_idle();
  EXPECT_EQ(read("slurm-1_3.out"), "1 3 word red\n");
  EXPECT_EQ(sh("sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State,ExitCode --starttime "
               "2020-01-01T00:00 --endtime now --name sweep"),
            "1|COMPLETED|0:0\n2|CANCELLED|0:0\n3|COMPLETED|0:0\n4|FAILED|1:0\n");
  EXPECT_EQ(sh("squeue --noheader --format='%i|%T' --states=all --job 4"), "1_7|FAILED\n");
  EXPECT_THAT(sh("scontrol show job 3"), HasSubstr("StdOut=" + (work() / "slurm-1_3.out").string()));
  EXPECT_THAT(sh("scontrol show config"), ContainsRegex("MinJobAge +=.[0-9]+ sec"));
  EXPECT_EQ(sh("warmgrid queue add long --max-time 2h; sinfo -h -o '%P %l %D'"),
            "long 2:00:00 2\nnormal* infinite 2\n");
}

TEST_F(Dialects, AProgramThatNoShellStartsHasItsFolderInPwd) {
  if (!grid_.peer(1).sandboxed) GTEST_SKIP() << "no sandbox can be had here";
  EXPECT_EQ(sh("srun printenv PWD"), work().string() + "\n");
  EXPECT_EQ(sh("warmgrid mpirun -n 1 printenv PWD"), work().string() + "\n");
}

TEST_F(Dialects, RefusalsNameTheirCause) {
  write("bad.sh", "#!/bin/sh\n#SBATCH --time=soon\n");
  for (const auto& [command, status, cause] : std::vector<std::tuple<std::string, int, std::string>>{
           {"sbatch bad.sh", 2, "sbatch: error: bad.sh:2: "},
           {"sbatch none.sh", 2, "none.sh"},
           {"sbatch -p none --wrap true", 1, "invalid partition"},
           {"sbatch -d afterok:99 --wrap true", 1, "no job 99"},
           {"sbatch -o . --wrap true", 1, "is a folder"},
           {"squeue -j 99", 1, "Invalid job id"},
           {"qstat 99.warmgrid", 153, "Unknown Job Id"},
           {"qdel 99", 153, "Unknown Job Id"},
           {"llcancel warmgrid.99", 1, "no job"},
           {"sacct -o Colour", 2, "Invalid field"}}) {
    const Finished end = attempt(command);
    EXPECT_EQ(end.status, status) << command;
    EXPECT_THAT(end.err, HasSubstr(cause));
  }
  EXPECT_EQ(sh("warmgrid job ls -a --json"), "[]\n");
}

TEST_F(Dialects, SrunShowsOutputAndPassesInputAndStatus) {
  if (!grid_.peer(1).sandboxed) GTEST_SKIP() << "no sandbox can be had here";
  EXPECT_EQ(sh("srun -N 2 -n 2 -l hostname | sort"), "0: peer-1\n1: peer-2\n");
  const Finished end = attempt("echo typed | srun sh -c 'cat; echo oops >&2; echo made > file; exit 3'");
  EXPECT_EQ(end.status, 3);
  EXPECT_EQ(end.out, "typed\n");
  EXPECT_THAT(end.err, HasSubstr("oops\n"));
  EXPECT_EQ(read("file"), "made\n");

  RunningJob waiting(shell("exec srun sh -c 'echo begun; sleep 600'"));
  waiting.await("begun\n");
  ::kill(waiting.pid(), SIGINT);
  EXPECT_EQ(waiting.wait().status, 128 + SIGINT);
  EXPECT_EQ(job(3)["state"], "CANCELLED");
}

TEST_F(Dialects, SrunNamesOutputByTaskAndByNode) {
  sh("for name in t.%2t n.%n N.%N p.%%t; do srun -N 2 -n 2 -o $name echo x; done");
  EXPECT_EQ(sh("grep -c x * | xargs"), "N.peer-1:1 N.peer-2:1 n.0:1 n.1:1 p.%t:2 t.00:1 t.01:1\n");
}

TEST_F(Dialects, APbsJobStartsAtHomeAndNamesItsOutput) {
  write("p.pbs",
        "#PBS -N tide\n#PBS -l nodes=2:ppn=2\n#PBS -h\npwd; echo $PBS_JOBID $A; wc -l < $PBS_NODEFILE; echo "
        "x > stray; echo oops >&2\n");
  EXPECT_EQ(sh("qsub -v A=1 p.pbs"), "1.warmgrid\n");
  EXPECT_EQ(sh("qstat 1 | awk 'NR == 3 { print $1, $2, $5 }'"), "1.warmgrid tide H\n");
  EXPECT_THAT(sh("qstat -f -1"), ContainsRegex("^Job Id: 1.warmgrid\n.*job_state = H\n"));
  EXPECT_EQ(
      sh("qrls 1; echo 'echo $PBS_ARRAYID' | qsub -t 4-5 -j oe -W depend=afterok:1.warmgrid,block=true"),
      "2[].warmgrid\n");
  await_idle();
  EXPECT_THAT(read("tide.o1"), testing::EndsWith("/user\n1.warmgrid 1\n4\n"));
  EXPECT_THAT(read("tide.e1"),
              ContainsRegex("^oops\nwarmgrid: .*/user/stray is outside .* does not come back"));
  EXPECT_EQ(read("STDIN.o2-5"), "5\n");
  EXPECT_EQ(nlohmann::json::parse(sh("qstat -x -f -F json 1"))["Jobs"]["1.warmgrid"]["job_state"], "C");
  EXPECT_EQ(occurrences(sh("pbsnodes -a"), "np = 2\n"), 2);
}

TEST_F(Dialects, ALoadLevelerFileRunsOrSaysThatNoMachineMatches) {
  write("run/shout", "#!/bin/sh\necho \"$@\"; tr a-z A-Z; echo done >&2\n");
  write("run/words.in", "quiet\n");
  const std::string file =
      "# @ job_type = serial\n# @ executable = shout\n# @ arguments = one two\n# @ input = words.in\n"
      "# @ output = $(Executable).$(Cluster).$(Process).out\n# @ error = "
      "$(Executable).$(Cluster).$(Process).err\n"
      "# @ initialdir = " +
      (work() / "run").string() +
      "\n# @ notify_user = ann@example.org\n# @ class = small\n# @ notification = always\n"
      "# @ checkpoint = no\n# @ restart = no\n# @ requirements = ";
  write("here.cmd", file + "(OpSys == \"Linux\") && (Memory >= 16)\n# @ queue\n");
  write("aix.cmd", file + "(Arch == \"R6000\") && (OpSys == \"AIX51\")\n# @ queue\n");
  write("../bin/sendmail", "#!/bin/sh\ncat >> \"$HOME/mail\"\n");
  EXPECT_EQ(sh("warmgrid queue add small; PATH=$PATH:$HOME/bin llsubmit here.cmd"),
            "llsubmit: The job \"warmgrid.1\" has been submitted.\n");
  await_idle();
  EXPECT_EQ(read("run/shout.1.0.out"), "one two\nQUIET\n");
  EXPECT_EQ(read("run/shout.1.0.err"), "done\n");
  await_text("../mail", "job 1 (here.cmd) ended");
  EXPECT_THAT(read("../mail"),
              testing::StartsWith("To: ann@example.org\nSubject: warmgrid job 1 (here.cmd) began\n"));

  const Finished unmet = attempt("llsubmit aix.cmd");
  EXPECT_THAT(unmet.out, HasSubstr("warmgrid.2"));
  EXPECT_THAT(unmet.err, ContainsRegex("warning: job 2 waits until a peer joins.*R6000"));
  EXPECT_THAT(sh("llq"), ContainsRegex("warmgrid.2.0 .* I  50  small .*no machine matches.*R6000"));
  EXPECT_THAT(sh("llcancel warmgrid.2; llq"), HasSubstr("no job status to report"));
  EXPECT_THAT(sh("llclass; llstatus"), ContainsRegex("small +unlimited +4 +4.*peer-2 +Idle"));
  for (const std::string asked : {"--mem 15T", "-w nowhere", "-C nothing", "-N 3", "-c 99 -a 1-50"})
    EXPECT_THAT(sh("sbatch --wrap true " + asked + " 2>&1"), HasSubstr("waits until a peer joins")) << asked;
  EXPECT_THAT(sh("sbatch --wrap true 2>&1"), testing::Not(HasSubstr("waits")));
}

TEST_F(Dialects, StepsFollowExitCodesAndSeeEarlierFiles) {
  write("steps.cmd",
        "#!/bin/sh\n# @ output = $(step_name).txt\n# @ step_name = make\n# @ queue\n# @ step_name = use\n# @ "
        "dependency = (make == 4)\n# @ queue\n"
        "# @ step_name = mend\n# @ dependency = (make == 0)\n# @ queue\n"
        "case $LOADL_STEP_NAME in make) echo raw > part; exit 4;; *) cat part; echo cooked > part;; esac\n");
  EXPECT_THAT(sh("llsubmit steps.cmd"), HasSubstr("with 3 job steps"));
  await_idle();
  EXPECT_EQ(read("use.txt"), "raw\n");
  EXPECT_EQ(sh("ls; cat part"), "make.txt\npart\nsteps.cmd\nuse.txt\ncooked\n");
  EXPECT_THAT(sh("llq -l warmgrid.1.2"), HasSubstr("Not Run"));
}

TEST_F(Dialects, AnArrayNotifiesOnceThroughACommand) {
  sh("WARMGRID_NOTIFY='echo $WARMGRID_JOB $WARMGRID_EVENT >> told' sbatch -W -a 1-5 --mail-type=FAIL --wrap "
     "'exit $((SLURM_ARRAY_TASK_ID == 2))' || true");
  await_text("told", "\n");
  sh("sbatch -W --wrap true");
  EXPECT_EQ(read("told"), "1 failure\n");
}

TEST_F(Dialects, AJobIsEndedAtItsLimits) {
  sh("echo 'echo begun; sleep 600' | qsub -l walltime=2 -j oe; sbatch --mem=30M --wrap 'head -c 900M "
     "/dev/zero | tail | sleep 600'");
  await_idle();
  EXPECT_EQ(job(1)["state"], "TIMEOUT");
  EXPECT_THAT(read("STDIN.o1"), HasSubstr("time limit"));
  EXPECT_EQ(job(2)["state"], "OUT_OF_MEMORY");
}

TEST_F(Dialects, NamesStayTextInEveryListing) {
  sh("sbatch -H -J $'a\\e[2Jb' --wrap true");
  for (const char* command :
       {"squeue -o %j", "sacct -P", "scontrol show job 1", "qstat", "qstat -f", "llq -l", "warmgrid job ls"})
    EXPECT_THAT(sh(command), HasSubstr("a\\x1b[2Jb")) << command;
}

// scripts/test-clients installs it.
}  // namespace
}  // namespace warmgrid::test
