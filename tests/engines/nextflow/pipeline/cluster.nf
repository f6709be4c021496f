// Cases for Slurm. With --sized only HOLD runs, and then REFUSED ends the run.
params.sized = false

process HOLD {
    tag "$reads.name"
    memory '4 GB'
    input: tuple val(meta), path(reads), path(index)
    output: val true
    script: "share.py \$((\$(stat -Lc %s $reads) * 10 >> 20)) 2 seen"
}

process GREEDY {
    memory '200 MB'
    script: "share.py 50 1 seen; python3 -c 'import time; held = b\"x\" * 400_000_000; time.sleep(300)'"
}

process SLOW {
    time '10m'
    // Slurm's own warning comes at any moment of its 30 s round, even before the wrapper can catch it.
    script: 'grep -q "^#SBATCH --signal B:USR2@" .command.run; scancel --batch --signal USR2 $SLURM_JOB_ID; sleep 300'
}

process IN_ARRAY {
    array 2
    tag "$sample"
    input: val sample
    script: "test $sample = good"
}

process CONTAINED {
    container params.image
    scratch true
    input: path reads
    script: "held=\$(head -c 50000000 /dev/zero | tr '\\0' A); sleep 2; grep BAD $reads; echo \$GREETING >&2; exit 4"
}

process UNREACHED {
    clusterOptions '--export=NONE'
    memory '200 MB'
    tag "$sample"
    input: val sample
    script: "sleep 1.1; ls $sample"
}

process REFUSED {
    queue 'nowhere'
    errorStrategy 'terminate'  // Nextflow 24.10 never ends if it ignores this.
    input: val count
    script: "true"
}

workflow {
    HOLD(Channel.fromPath(params.reads).map { reads -> [[id: reads.name], reads, file("$launchDir/index")] })
    if (params.sized) {
        REFUSED(HOLD.out.count())
    } else {
        GREEDY(); SLOW()
        IN_ARRAY(Channel.of('good', 'bad'))
        CONTAINED(file("$launchDir/index/ref.idx"))
        UNREACHED(Channel.of('.', 'absent'))
    }
}
