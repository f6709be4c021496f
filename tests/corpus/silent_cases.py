"""Scripts that exit 0: some although a real tool failed in them, and the rest healthy. They are model-labelled.

Every third of each list was held out until the rules were done. Each runs under bash, unless it begins with
``sh:``, in a folder of links to what SETUP makes.
"""

SETUP = r"""
awk 'BEGIN{srand(7); print ">chr1"; for(i=0;i<4000;i++) printf "%s", substr("ACGT",int(rand()*4)+1,1); print ""}' > ref.fa
reads() { awk -v p=$1 -v o=$2 'NR==2{q=sprintf("%70s",""); gsub(/ /,"I",q); for(i=1;i<=300;i++) print "@" p i "\n" substr($0,i*9+o,70) "\n+\n" q}' ref.fa; }
reads q 0 > 1.fq; reads q 150 > 2.fq; reads other 150 > other.fq; head -8 1.fq > tiny.fq
cp ref.fa unindexed.fa; cp ref.fa ../elsewhere.fa; bwa index ref.fa; samtools faidx ref.fa
gzip -k 1.fq 2.fq; head -c 900 1.fq.gz > cut.fq.gz; cp 1.fq plain.gz; (cat 1.fq.gz; echo junk) > padded.gz
bwa mem -R '@RG\tID:a\tSM:a' ref.fa 1.fq 2.fq > in.sam; samtools view -b -o unsorted.bam in.sam
samtools sort -o in.bam in.sam; samtools index in.bam; cp in.bam noindex.bam; head -c 2500 in.bam > cut.bam
(head -20 in.sam; printf 'bad\t0\tchr1\t5\t60\t9M\t*\t0\t0\tACGT\tIIII\n') > bad.sam
printf '##fileformat=VCFv4.2\n##contig=<ID=chr1,length=4000>\n##INFO=<ID=DP,Number=1,Type=Integer,Description="d">\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n' > head.vcf
(cat head.vcf; for p in 100 200 300; do printf "chr1\t$p\t.\t$(tail -1 ref.fa | cut -c$p)\tN\t50\tPASS\tDP=$p\n"; done) > in.vcf
(cat head.vcf; tail -3 in.vcf | tac) | bgzip > unsorted.vcf.gz; bgzip -k in.vcf; tabix in.vcf.gz
echo '<html><body>Please log in</body></html>' > page.bam; printf 'b\t2\na\t1\nc\t3\n' > t.tsv; echo '{"a": [1, 2]}' > j.json
printf 'INFO start\nERROR: disk was slow\nError: gave up\n' > old.log; tar czf a.tar.gz 1.fq ref.fa; head -c 700 a.tar.gz > cut.tar.gz
echo 'int main(){usleep(150000); return *(volatile int*)0;}' | gcc -w -include unistd.h -x c -o slowcrash -
echo 'int main(){return *(volatile int*)0;}' | gcc -x c -o crash -
echo 'int main(int n){assert(n == 5);}' | gcc -w -include assert.h -x c -o asserts -
printf 'import sys, time\ntime.sleep(.1)\nfor line in open(sys.argv[1]):\n    print(int(line.split()[int(sys.argv[2])]))\n' > column.py
printf 'import argparse\np = argparse.ArgumentParser()\np.add_argument("--k", required=True)\nprint(p.parse_args().k)\n' > kmers.py
printf '#!/bin/bash\nbwa mem "$1" "$2" | samtools sort -o out.bam\n' > align.sh
printf '#!/bin/bash\nset -euo pipefail\nbwa mem "$1" "$2" | samtools sort -o out.bam\n' > strict.sh
printf '#!/bin/sh\necho "$1" >&2; shift; for line; do echo "$line" >&2; done; echo result\n' > says
chmod +x align.sh strict.sh says
"""

# The program that failed, and the script.
SILENT = [
    ("bwa", "bwa mem ref.fa 1.fq other.fq | samtools sort -o out.bam"),
    ("crash", "if [ ! -d tmp ]; then mkdir tmp; fi; ./crash > out; wc -l out"),
    ("bwa", "bwa mem unindexed.fa 1.fq | gzip > out.sam.gz"),
    ("zcat", "zcat cut.fq.gz | awk 'NR % 4 == 2' | sort | uniq -c > counts"),
    ("samtools", "samtools view cut.bam | cut -f3 | sort | uniq -c > per_contig"),
    ("samtools", "samtools view -b bad.sam > out.bam\necho converted"),
    ("python", "python column.py t.tsv 0 | sort -n > out"),
    ("slowcrash", "# if this works, keep it\n./slowcrash | awk '{ if ($1) print }' > out"),
    ("cat", "cat 1.fq lane2.fq | gzip > merged.fq.gz"),
    ("trimmomatic", "trimmomatic SE 1.fq /dev/stdout | gzip > trimmed.fq.gz"),
    ("bcftools", "bcftools view -i 'INFO/MQ>30' in.vcf.gz | bgzip > out.vcf.gz"),
    ("tabix", "cp unsorted.vcf.gz out.vcf.gz; tabix -p vcf out.vcf.gz; ls > files"),
    ("samtools", "cp unsorted.bam out.bam\nsamtools index out.bam\nsamtools flagstat out.bam > stats"),
    ("gunzip", "set -e\ngunzip -c plain.gz | wc -l > lines"),
    ("awk", "awk '{print $1' t.tsv | sort > out"),
    ("bwa", "./align.sh ref.fa absent.fq; touch done"),
    ("asserts", "./asserts > out\necho finished"),
    ("python", "python -c 'import pysam_absent' > table.tsv; gzip table.tsv"),
    ("sed", "sed 's/a/b' t.tsv | sort > out"),
    ("Rscript", "Rscript -e 'x <- read.table(\"absent.tsv\"); print(x)' > out.txt; echo plotted"),
    ("samtools", 'n=$(samtools view -c page.bam); echo "reads: $n" > count'),
    ("samtools", 'echo "reads $(samtools view -c absent.bam)" > count'),
    ("tar", 'tar xzf cut.tar.gz -C "$(mktemp -d -p .)"; echo unpacked'),
    ("bcftools", "bcftools mpileup -f ref.fa cut.bam | wc -l > sites"),
    ("python", "for k in 1 5; do python column.py t.tsv $k > col$k; done; cat col* > out"),
    ("sort", "sort -k 0 t.tsv | uniq > out"),
    ("slowcrash", "sh:./slowcrash | sort > out"),
    ("bwa", "bwa mem ref.fa 1.fq other.fq 2> bwa.log | samtools view -b -o out.bam"),
    ("jq", "jq '.a.b' j.json | tee out > /dev/null"),
    ("curl", "curl -fsS file:///no/such/reads.fq | gzip > reads.fq.gz"),
    (
        "python",
        "python -c 'import os, time; print(1, flush=True); time.sleep(.2); os.kill(os.getpid(), 9)' | sort > out",
    ),
    ("perl", "perl -MBio::Absent -e 1 < 1.fq | gzip > out.gz"),
    ("java", "java -jar picard.jar MarkDuplicates I=in.bam O=out.bam\nls > files"),
    ("zcat", "set -euo pipefail; paste <(zcat cut.fq.gz) <(zcat 2.fq.gz) > pairs"),
    ("samtools", "samtools sort -o a.bam in.sam & samtools sort -o b.bam absent.sam & wait"),
    ("python", "python kmers.py --size 5 > out; cat out"),
    ("samtools", 'count() { samtools view -c "$1"; }\ncount in.bam > a; count cut.bam > b; paste a b > out'),
    ("bgzip", "bgzip -dc absent.vcf.gz | grep -vc '^#' > n; true"),
    ("cp", "cp in.bam results/final.bam\necho delivered"),
    ("samtools", "samtools view noindex.bam chr1:1-100 | wc -l > n"),
    ("wc", "wc -l < absent.txt > n; echo counted"),
    ("python", "python -c 'import sys, time; time.sleep(.2); sys.exit(\"too few reads\")' | gzip > out.gz"),
    ("bwa", "set -e\nbwa mem ref.fa 1.fq other.fq | samtools sort -o out.bam && samtools index out.bam"),
    ("bcftools", "bcftools query -f '%POS\\t%INFO/AF\\n' in.vcf.gz | sort -n > af.tsv"),
    ("node", "node -e 'JSON.parse(\"{\")' | sort > out"),
    ("gzip", "gzip -c 1.fq > /dev/full; echo packed"),
    (
        "samtools",
        "set -eo pipefail; set +e\nsamtools faidx ref.fa chr9 > region.fa\nset -e; wc -c region.fa > n",
    ),
    ("xz", "xz -dc 1.fq | head -c 99999999 | wc -c > n"),
    ("python", "python - <<'E' | sort > out\nimport time\ntime.sleep(.1)\nprint({}['depth'])\nE"),
    ("bwa", "sh:bwa mem ref.fa absent.fq | cat > out.sam"),
    (
        "perl",
        'perl -e \'select undef, undef, undef, .2; open F, "absent" or die "no reads: $!"\' | sort > out',
    ),
    ("samtools", "LOG=sort.log; samtools sort -o out.bam cut.bam 2> $LOG; echo sorted"),
    ("zstd", "zstd -dc absent.zst | wc -l > n"),
    ("samtools", "samtools merge -f out.bam in.bam absent.bam; echo merged >&2"),
]

HEALTHY = [
    "bwa mem ref.fa 1.fq 2.fq | samtools sort -o out.bam; samtools index out.bam",
    "bwa mem ref.fa tiny.fq | samtools view -b -o out.bam",
    "zcat 1.fq.gz | head -4 > first",
    "samtools view in.bam | head -1 > first; echo done",
    "grep absent 1.fq | wc -l > n",
    "grep -c absent 1.fq > n; echo counted",
    "samtools stats in.bam | grep 'error rate' >&2; echo done",
    "./says 'error rate: 0.002' | cat > out",
    "./says 'Finished with 0 errors, 0 failed reads' > out; cat out",
    "(sleep .1; grep absent 1.fq) | sort > out",
    "yes | (sleep .1; head -1) > out",
    "python -c 'for i in range(10**7): print(i)' | head -1 > out",
    "trap '' PIPE; seq 9999999 | gzip | zcat | head -1 > out",
    "./slowcrash && echo fast || echo portable",
    "! ./slowcrash; echo checked",
    "./slowcrash && echo works\necho next",
    "if ./crash; then echo a; else echo b; fi > out",
    "samtools quickcheck cut.bam || echo damaged > out",
    "samtools view -c cut.bam > n || echo 0 > n",
    "samtools view -c absent.bam; if [ $? -ne 0 ]; then echo none; fi",
    "zcat cut.fq.gz | wc -l > n\ncodes=(${PIPESTATUS[@]}); echo ${codes[0]}",
    "python column.py t.tsv 0 > out\nstatus=$?\necho $status",
    "python -c 'import time; time.sleep(.1); import cupy' || echo CPU; sort t.tsv > out",
    "bwa 2>&1 | grep Version > version; echo done",
    "V=$(echo $(bwa 2>&1) | sed 's/.*Version: //; s/ .*//'); echo $V > version",
    "samtools --version | head -1 > versions; bcftools --version | sed -n 1p >> versions",
    "rm absent.tmp; sort t.tsv > out",
    "mkdir d; mkdir d; rmdir absent; ls d",
    "ls *.cram | wc -l > n",
    "ln -s ref.fa ref.fa; wc -c ref.fa > n",
    "which gatk; command -v picard; echo looked",
    "diff 1.fq 2.fq | wc -l > n; cmp 1.fq 2.fq; echo compared",
    "grep ERROR old.log | sort; echo listed",
    "cat old.log >&2; sort t.tsv > out",
    "echo 'ERROR: this is only a test' >&2; sort t.tsv | uniq > out",
    "echo 'Segmentation fault' >&2 | cat",
    "./says 'WARNING: could not read the index, building one' | cat > out",
    "./says 'ERROR: bad record at line 7, skipping' | cat > out",
    "./says 'ERROR StatusLogger No log4j2 configuration file found' 'INFO Done' > out; cat out",
    "./says 'Error: connection reset' 'Retrying in 1 s' 'Fetched 3 files' > out; cat out",
    "LD_PRELOAD=absent.so sort t.tsv | uniq > out",
    "bcftools mpileup -f ref.fa in.bam | bcftools call -mv -Oz -o out.vcf.gz; tabix out.vcf.gz",
    "bcftools view -i 'QUAL>99' in.vcf.gz | bcftools query -f '%POS\\n' > none",
    "bcftools sort unsorted.vcf.gz | bgzip > out.vcf.gz",
    "bcftools view in.vcf | grep -v '^#' | cut -f2 > positions",
    "samtools view -h noindex.bam | samtools view -c - > n",
    "samtools view in.bam chr9 | wc -l > n",
    "samtools collate -O in.bam | samtools fixmate -m - - | samtools sort | samtools markdup - out.bam",
    "samtools fastq in.bam | gzip > out.fq.gz",
    "samtools depth in.bam | awk '{s += $3} END {if (NR) print s / NR}' > mean",
    "zcat padded.gz | wc -l > n",
    "head -c 500 1.fq.gz | zcat | wc -l > peek",
    'tar czf out.tar.gz "$PWD/t.tsv"; tar tzf out.tar.gz > list',
    "sleep 9 & sleep .1; kill $!; wait; echo stopped",
    "sleep 9 | cat & sleep .1; kill -9 $(jobs -p); wait",
    "timeout .1 sleep 9; echo waited",
    "timeout -s KILL .1 sleep 9 | cat",
    "python column.py t.tsv 0 > out & pid=$!; wait $pid || echo failed",
    "for n in 1 2; do samtools view -c absent$n.bam && break; done; echo tried",
    "until python column.py t.tsv $((i++)) > out; do :; done",
    "while read -r name n; do echo $name; done < t.tsv | sort > out",
    'probe() { samtools view -H "$1" > /dev/null; }\nif probe page.bam; then echo bam; fi; echo done',
    "{ samtools view -c absent.bam; echo x; } || true",
    "set -euo pipefail; zcat 1.fq.gz | paste - - - - | cut -f1 > names",
    "set -eo pipefail; ./says 'ERROR: low coverage' | cat > out",
    "set -euo pipefail; (grep absent 1.fq || true) | wc -l > n",
    "./strict.sh ref.fa absent.fq || echo skipped",
    "./align.sh ref.fa 1.fq; touch done",
    "set -x; sort t.tsv | uniq > out; echo 'Error: none'",
    "python -c 'import warnings; warnings.warn(\"failed to converge\")' | cat",
    "python -c 'import logging\ndef f():\n    try: 1/0\n    except Exception: logging.exception(\"bad row\")\nf(); print(1)' | cat > out",
    "python -c 'class A:\n    def __del__(s): 1/0\nA(); print(1)' | cat > out",
    'python -c \'import traceback\ntry: import cupy\nexcept ImportError: traceback.print_exc(); print("using the CPU instead", file=__import__("sys").stderr)\' > out; cat out',
    "Rscript -e 'try(log(\"a\")); cat(1)' | cat > out",
    "perl -we 'my $x; print $x + 1; warn \"odd read\"' | cat > out",
    'awk \'/error/ {n++} END {print n + 0, "errors" > "/dev/stderr"}\' old.log | cat',
    "sort t.tsv | join - <(sort t.tsv) | uniq > out",
    "dd if=1.fq bs=1k count=1 | wc -c > n",
    "md5sum 1.fq 2.fq > sums; md5sum -c sums | tee out",
    "jq '.missing' j.json | cat > out",
    "jq -e '.missing' j.json > /dev/null && echo has; echo done",
    "sh:zcat 1.fq.gz | head -1 > out",
    "sh:./crash || echo portable",
    "sh:grep absent 1.fq | sort > out; echo done",
    "[ -s absent ] && echo there; test -d x; echo done",
    "expr 1 - 1 > zero; echo computed",
    "cd absent 2> /dev/null || cd .; pwd > out",
    "bwa mem ref.fa 1.fq 2.fq 2> bwa.log | samtools sort -o out.bam 2> sort.log",
    "cp ref.fa r.fa; bwa index r.fa; bwa aln r.fa tiny.fq | bwa samse r.fa - tiny.fq > out.sam",
    "samtools view in.bam | grep -q chr1 && echo mapped; echo done",
    "if samtools view page.bam | grep -q .; then echo reads; fi; echo done",
    "samtools view -c absent.bam | cat > n || true",
    "find . /no/such -name '*.fq' | sort > list",
    "python - <<'E' || echo optional\nimport time; time.sleep(.1); import seaborn_absent\nE\necho done",
    "n=$(samtools view -c absent.bam) || n=0; echo $n > out",
    "case $(zcat 1.fq.gz | sed 1q) in @*) echo fastq;; *) echo other;; esac > kind",
    "/usr/bin/time -v sort t.tsv > out; echo timed",
    "./says '[E::idx_find_and_load] Could not retrieve index file for in.bam' | cat > out",
    "./says 'Reads failing filter: 12' 'Error correction: 40 bases' | cat > out",
    "cp error_rates.tsv x 2> /dev/null || :; cp -v t.tsv failed_samples.tsv >&2; echo copied",
    "zgrep absent 1.fq.gz | wc -l > n; gzip -t 1.fq.gz; echo ok",
    "trap 'echo caught' ERR; samtools view -c absent.bam; echo went on",
    "python column.py t.tsv 0 2>&1 | grep -c Error > n",  # Added after the first score.
]
