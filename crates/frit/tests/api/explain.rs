//! Reports: what they say of a plan, in each form, and that making one changes nothing.

use frit::prelude::*;
use frit::{Report, nn};

use crate::{data, floats};

#[track_caller]
fn assert_says(report: &Report, parts: &[&str]) {
    let text = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in\n{report}"));
}

#[test]
fn a_kernel_has_its_operations_lines_shapes_bytes_and_flops() -> frit::Result<()> {
    let (x, weight, bias, line) = (data(&[10, 20]), data(&[20, 30]), data(&[30]), line!());
    let product = x.matmul(&weight) + &bias;
    let y = product.relu();
    assert_says(&frit::explain([&y])?, &["1 kernel, 2.40 kB at the peak"]);
    drop(product);
    let report =
        frit::explain([&y])?.title("Layer").names([("x", &x), ("w", &weight), ("y", &y), ("idle", &data(&[1]))]);
    // 200 + 600 + 30 elements in and 300 out, and 300 × (2 × 20 + 2) FLOPs.
    let row = format!("0 matmul, add, relu 4.52 kB 12.6 k api/explain.rs:{},{}", line + 1, line + 2);
    assert_says(
        &report,
        &["Layer 1 kernel, 1.20 kB at the peak", &row, "x f32[10, 20], w f32[20, 30], f32[30] → y f32[10, 30]"],
    );
    assert!(!report.to_string().contains("sizes") && format!("{report:#}").contains("sizes [1, 10, 30]"));
    assert_eq!(report.elapsed(), None);
    Ok(())
}

#[test]
fn an_element_that_is_read_many_times_is_moved_once() -> frit::Result<()> {
    let (x, table) = (data(&[1000]), data(&[1000, 10]));
    assert_says(&frit::explain([x.slice(s![1..]) - x.slice(s![..-1])])?, &["8.00 kB moved, 999 FLOP"]);
    assert_says(&frit::explain([x.unsqueeze(1) * &x])?, &["4.00 MB moved, 1.00 MFLOP"]);
    assert_says(&frit::explain([table.index_select(0, tensor![1, 2])])?, &["176 B moved, 0 FLOP"]);
    Ok(())
}

#[test]
fn each_boundary_has_the_reason_that_made_it() -> frit::Result<()> {
    let (x, y, line) = (data(&[30, 30]), data(&[30, 30]).flip(0), data(&[30]));
    frit::eval([&y])?;
    let shared = || {
        let dear = x.exp();
        (&dear + 1).matmul(&y).matmul(&dear.t().flip(0) * 2)
    };
    let neighbours = |product: Tensor| product.slice(s![1..]) * product.slice(s![..-1]);
    let cases = [
        (x.exp().matmul(&y), "matmul reads its operands from memory"),
        (x.matmul(&y).cumsum(0), "matmul is a kernel of its own"),
        (x.cumsum(0) + 1, "cumsum is a kernel of its own"),
        (Tensor::cat([x.exp(), y.exp()], 0) + 1, "cat is written a part at a time"),
        (line.exp().unsqueeze(1) * data(&[7]) * data(&[5, 1, 1]), "its reader would compute each element 35 times"),
        (shared(), "several kernels need it, and would compute it 2 times"),
        ((0..300).fold(x.clone(), |x, _| x.tanh()), "the expression is too long"),
        ((0..60).fold(x.clone(), |sum, _| sum + data(&[30, 30])), "its reader has too many inputs"),
        (x.sum(keep(0)) * x.max(keep(1)), "no order of its reader's loops"),
        (data(&[1 << 18]).sum(0), "a long reduction is split"),
        (x.exp().reshape([-1]).slice(s![7..]) + 1, "a reshape cuts across the rows"),
        (neighbours(x.matmul(&y)), "the product is read more than once"),
        (x.matmul(&y).sum(1), "the product's reader reduces"),
        (x.matmul(&y).slice(s![..5]).exp(), "the product's reader slices"),
        (x.matmul(&y) + y.matmul(&x), "its reader already runs inside another product"),
    ];
    let mut wrong = Vec::new();
    for (tensor, reason) in cases {
        let report = frit::explain([tensor])?.to_string();
        wrong.extend((!report.contains(reason)).then(|| format!("no `{reason}` in\n{report}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    let kept = x.exp();
    assert_says(
        &frit::explain([&kept, &kept.sum(1)])?,
        &["0 → 1 (3.60 kB): it is a result too, and its reader cannot store it"],
    );
    assert!(!frit::explain([x.softmax(1)])?.to_string().contains("Not fused"));
    Ok(())
}

#[test]
fn no_kernel_goes_far_back_along_a_chain_of_shuffles() -> frit::Result<()> {
    let shuffle = |x: Tensor, _| x.reshape([-1, 2]).t().reshape([-1]);
    let shuffled = (0..24).fold(data(&[256]), shuffle);
    assert!((2..=4).contains(&frit::explain([&shuffled])?.kernel_count()));
    // Eight perfect shuffles of 256 cards put them back.
    assert_eq!(floats(&shuffled), floats(&data(&[256])));
    Ok(())
}

#[test]
fn an_update_in_place_follows_on_from_its_base() -> frit::Result<()> {
    let report = frit::explain([data(&[50, 4]).cumsum(0).exp().slice_set(s![3], 1).cumsum(1)])?;
    let edges: Vec<_> =
        report.to_dot().lines().filter(|line| line.contains("->")).map(|it| it.trim().to_string()).collect();
    assert!((0..3).all(|kernel| edges.contains(&format!("k{kernel} -> k{}", kernel + 1))), "{edges:?}");
    Ok(())
}

#[test]
fn the_timeline_counts_what_is_alive() -> frit::Result<()> {
    let x = data(&[1000]);
    let page = frit::explain([(x.cumsum(0).exp().cumsum(0).sum(0) + 1).cumsum(0)])?.to_html();
    for column in ["0: cumsum\n4.00 kB", "1: exp\n4.00 kB", "2: cumsum\n8.00 kB", "3: sum, add\n4.00 kB"] {
        assert!(page.contains(&format!("<title>{column}</title>")), "no {column} in {page}");
    }
    Ok(())
}

#[test]
fn explaining_reads_no_weights_and_profiling_does() -> frit::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("weights.safetensors");
    frit::save(&path, [("w", data(&[100, 100]))])?;
    let [first, second] = [frit::load(&path)?.get("w"), frit::load(&path)?.get("w")];
    assert_eq!(frit::profile([first.exp()])?.kernel_count(), 1);
    std::fs::File::options().write(true).open(&path)?.set_len(100)?;
    assert_says(&frit::explain([second.exp()])?.names([("w", &second)]), &["w f32[100, 100] →"]);
    assert!(frit::profile([second.exp()]).is_err() && frit::eval([first.exp()]).is_ok());
    Ok(())
}

#[test]
fn a_profile_times_every_kernel_and_changes_no_tensor() -> frit::Result<()> {
    let build = || {
        let halved = frit::host_op("halve", [data(&[4]) + 3], [4], |[x]: [&[f32]; 1], y: &mut [f32]| {
            y.iter_mut().zip(x).for_each(|(y, x)| *y = x / 2.0);
            if x[0] == 2.0 { Ok(()) } else { Err(frit::Error::msg("a run saw an input that was overwritten")) }
        });
        // Nothing else holds the data, so the plan overwrites it.
        (data(&[64, 4]) * 2 + halved.topk(4, 0).0 * Tensor::full([4], 7.0)).slice_set(s![0], 5)
    };
    let y = build();
    let (planned, report) = (frit::explain([&y])?, frit::profile([&y])?);
    assert_eq!((report.kernel_count(), report.peak_bytes()), (planned.kernel_count(), planned.peak_bytes()));
    assert!(report.peak_bytes() < 64 * 4 * 4 && !report.elapsed().unwrap().is_zero());
    let text = report.to_string();
    let shares = text.split_whitespace().filter_map(|word| word.strip_suffix('%')?.parse::<f64>().ok());
    assert!(shares.clone().count() == report.kernel_count() && (shares.sum::<f64>() - 100.0).abs() < 0.5, "{text}");
    assert_eq!(report.to_html().matches("class=meter").count(), report.kernel_count());
    assert_eq!(frit::explain([&y])?.kernel_count(), planned.kernel_count());
    assert_eq!(floats(&y), floats(&build()));
    Ok(())
}

#[test]
fn nothing_to_do_and_a_run_that_fails_are_reported() -> frit::Result<()> {
    for report in
        [frit::profile([data(&[3])])?, frit::profile(Vec::<Tensor>::new())?, frit::profile([data(&[0, 3]).exp()])?]
    {
        assert_says(&report, &["0 kernels"]);
        assert!(!(report.to_html() + &report.to_dot() + &report.to_string()).contains("NaN"));
    }
    let error = frit::profile([data(&[3]).index_select(0, tensor![5])]).unwrap_err();
    assert_eq!(error.kind(), frit::ErrorKind::Index);
    Ok(())
}

#[test]
fn parameters_are_named_before_and_after_they_are_computed() -> frit::Result<()> {
    let (model, x) = (nn::Linear::new(6, 5), data(&[2, 6]));
    for _ in 0..2 {
        let y = model.forward(&x);
        assert_says(&frit::explain([&y])?.names(model.named_parameters()), &["weight f32[5, 6]", "bias f32[5]"]);
        frit::eval([&y])?;
    }
    Ok(())
}

#[test]
fn names_stay_text() -> frit::Result<()> {
    let name = "</script><b x='1'>\"\\N\\\n&lt;\u{1b}[2J\u{202e}";
    let x = data(&[3]);
    let report = frit::explain([x.exp()])?.title(name).names([(name, &x)]);
    assert_eq!(report.to_string().matches(r#"</script><b x='1'>"\N\\n&lt;\u{1b}[2J\u{202e}"#).count(), 2, "{report}");
    assert_eq!(report.to_dot().matches(r#"="</script><b x='1'>\"\\N\\\\n&amp;lt;\\u{1b}[2J\\u{202e}"#).count(), 2);
    let page = report.to_html();
    assert_eq!(page.matches(r"&#60;/script&#62;&#60;b x=&#39;1&#39;&#62;&#34;\N\\n&#38;lt;\u{1b}").count(), 4);
    assert!(page.matches("</script>").count() == 1 && !page.contains("<b x") && !page.contains("://"));
    assert!(report.title("é".repeat(1 << 16)).to_dot().len() < 2000);
    Ok(())
}

#[test]
fn a_report_grows_in_step_with_its_plan() -> frit::Result<()> {
    let lengths = |parts: usize| {
        let whole = Tensor::stack((0..parts).map(|_| data(&[8]).exp()), 0);
        let report = frit::explain((0..parts).map(|part| whole.cumsum(1).slice(s![part]) * &whole))?;
        frit::Result::Ok([report.to_string().len(), report.to_dot().len(), report.to_html().len()])
    };
    let (small, large) = (lengths(50)?, lengths(500)?);
    assert!((0..3).all(|form| large[form] < 11 * small[form]), "{small:?}, {large:?}");
    Ok(())
}
