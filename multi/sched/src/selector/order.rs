//! Which candidate challenges the incumbent next.

use super::traffic::Traffic;
use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::time::MILLISECOND;
use crate::view::View;

/// More threads cannot shorten a run below the first, and fewer may shorten one below the second. Both were measured
/// with ONNX Runtime and OpenVINO, on two cores.
const WORTH_MORE_THREADS: f64 = 0.05 * MILLISECOND as f64;
const WORTH_FEWER_THREADS: f64 = MILLISECOND as f64;

/// The candidates that are worth trying for some traffic: the incumbent's device on other divisions of the cores, then
/// each other device, and then the incumbent's device for one shape. Only those in `able` can race.
pub(super) fn challengers(
    view: View,
    incumbent: CandidateId,
    able: CandidateSet,
    traffic: Traffic,
) -> Vec<CandidateId> {
    let candidates = view.candidates();
    // Of a device's candidates, the nearest to these settings.
    let nearest = |primary: CandidateId, workers: Option<usize>, is_for_one_shape: bool| {
        let own =
            (able & candidates.same_device(primary)).filter(|id| is_for_one_shape || !candidates[id].is_for_one_shape);
        let with = |workers| own.filter(|id| candidates[id].workers == workers);
        let own = own.prefer(with(workers)).prefer(with(candidates[primary].workers));
        own.prefer(own.filter(|id| candidates[id].is_for_one_shape)).first()
    };
    let (config, own) = (candidates[incumbent], candidates.primary(incumbent));
    let usual = candidates[own].workers.unwrap_or(1);
    let most = candidates.same_device(own).iter().filter_map(|id| candidates[id].workers).max();
    let time = view.cost(incumbent).alone();
    let divisions = [
        Some(traffic.workers.min(usual)).filter(|_| time > WORTH_MORE_THREADS),
        most.filter(|_| time < WORTH_FEWER_THREADS || traffic.workers >= usual && usual > 1),
    ];
    let divided = divisions.into_iter().flatten().map(|workers| nearest(own, Some(workers), config.is_for_one_shape));
    let others = (able - candidates.extras()).filter(|id| id != own && !candidates[id].is_emulated);
    // For long runs the traffic says what suits. For short ones the incumbent's division has had to show that.
    let suited = config.workers.map_or(traffic.workers, |_| traffic.workers.min(usual));
    let workers = config.workers.filter(|_| time < WORTH_FEWER_THREADS).or(Some(suited));
    let devices = others.iter().chain([own]).map(|primary| nearest(primary, workers, traffic.shape.is_some()));
    divided.chain(devices).flatten().collect()
}
