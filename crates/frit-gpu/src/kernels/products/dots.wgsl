// A product that would leave tiles nearly empty: a team sums `term_at(item, row, column, term)` for each result.

fn term_at(item: Index, row: Index, column: Index, term: Index) -> Real {
    return left(item, row, term) * right(item, column, term);
}

fn run(group: Index, thread: Index) {
    let number = team_number(group, thread);
    let own = min(number, slices * items * rows * columns - 1);
    let column = modulo(own, columns);
    let row = modulo(quotient(own, columns), rows);
    let slice = quotient(own, columns * rows);
    let first = quotient(slice, items) * slice_depth;
    var sum = Real(0);
    for (var term = first + team_member(thread); term < min(first + slice_depth, depth); term += TEAM) {
        sum += term_at(modulo(slice, items), row, column, term);
    }
    sum = team_sum(sum, thread);
    if (number == own && team_member(thread) == 0) { deliver(slice, row, column, sum); }
}
