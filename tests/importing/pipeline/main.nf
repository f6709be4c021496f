// One run with a failure of each kind. Only LAST ends it.
params.image = null

process COUNT {
    tag "$name"
    input: tuple val(name), path(reads)
    output: path 'count.txt'
    script: "fragile $reads > count.txt"
}

process CUT {
    input: path reads
    output: path 'cut.gz'
    script: "seq 9999 | gzip | head -c 5000 > cut.gz"
}

process UNPACK {
    tag 'S1 (lane 2)'
    input: path packed
    output: path 'plain.txt'
    script: "gzip -dc $packed > plain.txt"
}

process FLAKY {
    errorStrategy 'retry'
    output: val true
    script: "[ $task.attempt = 2 ] || { echo 'error: not this time' >&2; exit 3; }"
}

process PREPARED {
    beforeScript 'export DATABASE=hg38'
    stageInMode 'copy'
    input: path 'ref/*'
    output: val true
    script: 'echo "error: $DATABASE lacks $(cat ref/*)" >&2; exit 5'
}

process UNPREPARED {
    beforeScript 'ls /no/such/module'
    output: val true
    script: 'sort --version'
}

process MISNAMED {
    output: path 'out.txt'
    script: "echo made > Out.txt"
}

process PYTHON {
    input: path table
    output: val true
    script:
    """
    #!/usr/bin/env python3
    print(int(open("$table").read().split()[0]))
    """
}

process STAGED {
    scratch true
    input:
    path 'my reads.txt'
    path index
    env 'SAMPLE'
    stdin
    output: val true
    script:
    """
    echo "error: \$SAMPLE, \$GREETING, \$(cat), \$(cat 'my reads.txt'), \$(cat $index/part.1), \$API_TOKEN" >&2
    exit 4
    """
}

process BOXED {
    container params.image
    input: path reads
    output: val true
    script: "fragile $reads"
}

process OVERDUE {
    time '1s'
    output: val true
    script: "sleep 30"
}

process BYSTANDER {
    script: "sleep 500"
}

process LAST {
    errorStrategy 'terminate'
    input: val ready
    script: "no-such-tool --version"
}

workflow QC {
    take: samples
    main: COUNT(samples)
    emit: COUNT.out
}

workflow {
    QC(channel.of(['good', file('data/good.txt')], ['bad', file('data/bad.txt')]))
    UNPACK(CUT(file('data/good.txt')))
    PREPARED(file('data/good.txt'))
    UNPREPARED()
    MISNAMED()
    PYTHON(file('data/good.txt'))
    STAGED(file('data/good.txt'), file('data/index'), 'NA12878', 'piped')
    BOXED(file('data/bad.txt'))
    OVERDUE()
    BYSTANDER()
    LAST(FLAKY().mix(QC.out, UNPREPARED.out, UNPACK.out, MISNAMED.out, PREPARED.out, PYTHON.out, STAGED.out, BOXED.out, OVERDUE.out).count())
}
