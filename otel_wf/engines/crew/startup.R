# R sources this first of all, through R_TESTS, so no profile of the user's is replaced.
# It draws no random number, leaves nothing in the global environment, and raises no error.
local(envir = new.env(parent = baseenv()), {
  leader <- Sys.getenv("OTEL_WF_CREW")
  startup <- Sys.getenv("R_TESTS")
  own <- Sys.getenv("OTEL_WF_R_TESTS")
  # An R that a task starts, as in a container, may not see this file.
  if (nzchar(own)) Sys.setenv(R_TESTS = own) else Sys.unsetenv("R_TESTS")

  # A question is a file, and the answer comes when that is gone. mailbox.py is the other side.
  ask <- function(box, ..., patience = 10) tryCatch(warning = function(w) NULL, error = function(e) NULL, {
    if (file.exists(file.path(box, "closed"))) return(NULL)
    path <- file.path(box, Sys.getpid())
    writeBin(enc2utf8(as.character(c(...))), path, useBytes = TRUE)
    file.rename(path, question <- paste0(path, ".ask"))
    bell <- fifo(file.path(box, "bell"), "w+b")
    writeBin(as.raw(1), bell)
    close(bell)
    deadline <- Sys.time() + patience
    while (file.exists(question) && Sys.time() < deadline) Sys.sleep(2e-4)
    if (file.exists(question)) file.create(file.path(box, "closed")) else readLines(paste0(path, ".answer"))
  })

  # This travels to the worker with each task, so a worker needs no set-up of its own.
  run <- function(task, ask, python, ticket, data) {
    box <- paste0(tempdir(), ".otel-wf")
    if (!dir.exists(box) && file.exists(python) && dir.create(box, FALSE, mode = "0700")) {
      monitor <- c("-m", "otel_wf.engines.crew.monitor", Sys.getpid(), shQuote(box))
      system2(python, monitor, stdout = FALSE, stderr = FALSE, stdin = nullfile(), wait = FALSE)
    }
    files <- unlist(Filter(function(x) is.character(x) && length(x) <= 1000, data), use.names = FALSE)
    start <- function() ask(box, "start", ticket, if (length(data)) utils::object.size(data) else NA, files)
    if (identical(start(), "collect")) {
      gc(FALSE)
      start()
    }
    said <- c("", "") # As it stays if the task is interrupted.
    on.exit(ask(box, "end", substr(said, 1, 50000)))
    result <- withCallingHandlers(task, error = function(e) said <<- c(conditionMessage(e), ""))
    metrics <- if (inherits(result$result[[1]], "tar_target")) result$result[[1]]$metrics
    said <- if (result$status == "error") c(result$error, result$trace)
      else if (length(metrics$error)) c(metrics$error, paste(metrics$traceback, collapse = "\n"))
    result
  }

  stored_size <- function(target) {
    if (inherits(target, "tar_pattern")) return(0)
    if (is.list(target)) return(sum(file.size(target[[2]]))) # A branch, as a reference to its file.
    if (length(target$file$bytes)) target$file$bytes else if (length(target$value)) utils::object.size(target$value$object) else NA
  }

  recorded <- function(call, name, command, data, timeout) tryCatch(error = function(e) call, {
    target <- if (inherits(data$target, "tar_target")) data$target
    inputs <- if (length(target)) as.list(target$subpipeline$targets)
    size <- if (length(inputs)) try(sum(vapply(inputs, function(x) as.numeric(stored_size(x)), 0)), TRUE)
    code <- paste(deparse(command, nlines = 20), collapse = " ")
    answer <- ask(leader, "push", name, code, c(target$settings$name, "")[1], c(target$index, "")[1], c(size, NA)[1], c(timeout, NA)[1])
    if (!is.character(answer) || length(answer) != 2) return(call)
    bquote({
      .otel_wf <- .(travelling)
      .otel_wf$run(.(call), .otel_wf$ask, .(answer[1]), .(answer[2]), .(if (is.null(target)) quote(data)))
    })
  })

  # Changes a function's body, and nothing else about it.
  with_step <- function(f, step, at) `body<-`(f, value = as.call(append(as.list(body(f)), step, at - 1)))
  replace_in <- function(package, name, step) {
    namespace <- asNamespace(package)
    locked <- bindingIsLocked(name, namespace)
    unlockBinding(name, namespace)
    assign(name, with_step(namespace[[name]], step, 2), namespace)
    if (locked) lockBinding(name, namespace)
  }

  on_load <- function(package, hook) setHook(packageEvent(package, "onLoad"), function(...) try(hook(), TRUE))
  on_load("crew", function() {
    crew <- asNamespace("crew")
    methods <- crew$crew_class_controller$public_methods
    push <- methods$push
    at <- if (is.function(push)) which(vapply(body(push), function(x) "expr_crew_eval" %in% all.names(x), NA))
    fits <- length(at) == 1 && is.function(crew$as_monad)
    ask(leader, "hello", getNamespaceVersion("crew"), fits)
    if (!fits) return()
    bare <- function(f) compiler::cmpfun(`environment<-`(f, baseenv()))
    travelling <<- list(run = bare(run), ask = bare(ask))
    step <- bquote(expr_crew_eval <- .(recorded)(expr_crew_eval, name, command, data, seconds_timeout))
    crew$crew_class_controller$set("public", "push", with_step(push, step, at), overwrite = TRUE)
    withdrawn <- function(names) try(ask(leader, "withdraw", unlist(names)), TRUE)
    for (method in c("cancel", "terminate")) {
      step <- bquote(.(withdrawn)(if (.(method == "terminate") || all) .tasks$keys() else names))
      crew$crew_class_controller$set("public", method, with_step(methods[[method]], step, 2), overwrite = TRUE)
    }
    popped <- function(monad, name) ask(leader, "pop", name, monad$status, substr(monad$error, 1, 2000))
    replace_in("crew", "as_monad", bquote(on.exit(.(popped)(returnValue(), name))))
  })
  # targets runs its pipeline in a new R, from which callr removes R_TESTS.
  on_load("callr", function() {
    usual <- callr::rcmd_safe_env()
    replace_in("callr", "rcmd_safe_env", bquote(return(.(replace(usual, "R_TESTS", startup)))))
  })
  # Only an error that nothing catches comes here. R gives the reason for some in a warning of the same call.
  warned <- NULL
  globalCallingHandlers(warning = function(w) warned <<- w, error = function(e) {
    call <- conditionCall(e)
    reason <- if (!is.null(call) && !is.null(warned) && identical(conditionCall(warned), call)) conditionMessage(warned)
    ask(leader, "error", paste(c(conditionMessage(e), reason), collapse = ": "), if (!is.null(call)) deparse(call, nlines = 1))
  })

  travelling <- NULL
  if (nzchar(own)) source(own)
})
