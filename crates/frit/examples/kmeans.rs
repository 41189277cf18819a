//! Clusters points with k-means. Finding each point's nearest centre is one kernel, with no table of distances.

use frit::prelude::*;

const CLUSTERS: usize = 3;

fn main() -> frit::Result<()> {
    frit::seed(1);
    let truth = tensor![[-4.0, 1.0], [4.0, 2.0], [1.0, 7.0]];
    let points = (Tensor::randn([30_000, CLUSTERS, 2]) + truth).reshape([-1, 2]);
    frit::eval([&points])?;

    let mut centres = points.slice(s![..CLUSTERS]);
    for _ in 0..10 {
        let nearest = (points.unsqueeze(1) - &centres).pow(2).sum(-1).argmin(1);
        let sums = Tensor::zeros([CLUSTERS, 2]).index_add(0, &nearest, &points);
        let counts = Tensor::zeros([CLUSTERS, 1]).index_add(0, &nearest, 1);
        centres = sums / counts;
    }
    println!("{centres:.2}");
    Ok(())
}
