from mdpet_cli.commands import _options as options
from mdpet_cli.commands._console import progress_bar, show, table


def command(
    output: options.OutputFolder,
    seed: options.Seed = 2,
    device: options.Device = "auto",
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Simulate a low-dose study, correct it and score the result.

    Each seed gives another patient, tracer and scanner.

    \b
    Example:
      mdpet demo -o demo
    """
    from mdpet_cli.workflows.demo import run_demo

    with progress_bar(quiet) as progress:
        result = run_demo(output, seed=seed, device=device, force=force, progress=progress)
    rows = [
        (
            title,
            f"{s['psnr_db']:.1f}",
            f"{s['lesion_recovery']:.2f}",
            f"{s['worst_lesion']:.2f}",
            f"{s['body_bias']:+.1%}",
        )
        for title, s in result["scores"].items()
    ]
    scores = table(["Against the truth", "PSNR, dB", "Lesion uptake", "Worst lesion", "Body bias"], rows)
    hint = f"Look at {output / 'demo.png'} and {output / 'result' / 'report.html'}"
    show(result, scores, hint, as_json=as_json, quiet=quiet)
