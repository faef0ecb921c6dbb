#!/bin/sh
# Searches a resident FASTA dataset with HMMER: hmmsearch.sh DATASET PROFILE.hmm SEQUENCES
# SEQUENCES is how many the dataset has, so that E-values are those of one search over all of it.
set -eu
# The profile goes as an argument. hmmsearch needs a database that it can rewind.
# shellcheck disable=SC2016
exec warmgrid exec "$1" --strict -- sh -c '
  printf "%s\n" "$1" > /tmp/profile.$$ && cat > /tmp/shard.$$ &&
  hmmsearch --cpu 0 -Z "$2" -o /dev/null --tblout /tmp/hits.$$ /tmp/profile.$$ /tmp/shard.$$ &&
  sed "/^#/d" /tmp/hits.$$ && rm /tmp/*.$$' sh "$(cat "$2")" "$3"
