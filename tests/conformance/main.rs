//! The behaviours that define a destination, each written once and run against every warehouse.
//!
//! A new warehouse joins by adding itself to `kind.rs`, where its real differences become methods of [`Kind`].
//! The files named `*_only` hold what no other warehouse has.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod bills;
mod binary;
mod change_streams;
mod clickhouse_only;
mod clouds_only;
mod control;
mod dedup;
mod delta_only;
mod erasure;
mod faults;
mod iceberg_catalogs;
mod iceberg_layout;
mod iceberg_only;
#[macro_use]
mod kind;
mod lake_simulation;
mod lake_upkeep;
mod lakes_only;
mod logins;
mod lost_replies;
mod mssql_only;
mod mysql_only;
mod names;
mod people;
mod postgres_only;
mod properties;
mod records;
mod redshift_only;
mod retyping;
mod rig;
mod schema;
#[path = "../support/servers.rs"]
mod servers;
mod small_tables;
#[path = "../support/statements.rs"]
mod statements;
mod syncs;
mod takeover;
mod topic;
mod upkeep;
mod values;
mod widening;

use kind::Kind;
use rig::{Rig, identify, page, track};

macro_rules! suite {
    (all: {$($module:ident: $($test:ident)*;)*} with_sql: {$($sql_module:ident: $($sql_test:ident)*;)*}) => {
        suite!(@each [parquet Parquet, delta Delta, iceberg Iceberg] {$($($module $test)*)*});
        each_with_sql!(suite {$($($module $test)*)* $($($sql_module $sql_test)*)*});
    };
    (@each [$($name:ident $kind:ident),*] $tests:tt) => {
        $(suite!(@for $name $kind $tests);)*
    };
    (@for $name:ident $kind:ident {$($module:ident $test:ident)*}) => {
        mod $name {$(
            #[tokio::test]
            async fn $test() {
                super::$module::$test(super::Kind::$kind).await;
            }
        )*}
    };
}

suite! {
    all: {
        dedup:
            the_latest_wins_and_on_a_tie_the_one_staged_later
            a_shared_id_is_one_row_in_tracks
            a_notice_read_again_changes_nothing
            append_keeps_resends_and_loads_each_file_once
            ids_that_differ_in_case_or_spaces_are_different
            a_resend_months_later_is_found_within_the_window
            records_are_replaced_by_record_id
            users_do_not_depend_on_the_order_of_identifies
            users_share_their_columns_with_identifies
            any_batching_gives_the_rows_of_a_plain_model;
        schema:
            the_first_type_wins_and_the_rest_is_discarded_once
            declared_types_come_first
            a_dropped_table_is_rebuilt
            reserved_and_hostile_names_load
            columns_past_the_limit_go_to_discards
            tables_past_the_limit_go_to_rejects
            an_id_that_does_not_fit_is_rejected;
        control:
            a_frozen_table_takes_no_column_and_a_frozen_namespace_no_table
            the_schema_is_shown_with_each_discards_cure
            a_flood_of_names_and_keys_holds_up_no_event
            an_event_is_found_by_its_id;
        retyping:
            a_retype_puts_the_originals_back
            a_retype_to_a_narrower_type_keeps_what_does_not_fit
            a_retype_of_a_trait_reaches_users
            a_retype_gives_no_row_the_value_of_another
            a_retype_minds_the_names_and_types_of_its_warehouse;
        erasure:
            an_erased_person_is_in_no_table_and_stays_out
            a_device_and_a_records_key_lead_to_their_rows_alone
            an_erasure_follows_aliases_and_dropped_tables_and_names_what_it_leaves;
        values:
            text_that_looks_like_framing_reads_back
            every_type_reads_back
            what_cannot_be_stored_is_discarded_and_the_row_loads
            text_is_stored_as_the_type_that_it_spells_and_no_other
            a_number_that_is_rounded_leaves_its_digits;
        records:
            declared_types_read_back_also_from_a_row_that_is_marked
            a_composite_key_has_its_latest_row_whatever_is_replayed
            a_key_may_be_of_any_type
            columns_follow_their_schema_and_a_key_its_values
            a_record_keeps_its_own_names_and_its_blanks
            a_table_of_the_first_release_keeps_its_columns
            a_change_with_another_key_is_rejected_and_a_discard_comes_back;
        change_streams: a_copy_equals_its_source;
        widening:
            a_fraction_widens_an_inferred_column
            a_widening_that_is_impossible_is_tried_again
            ids_are_text_from_the_start
            what_integer_columns_have_lost_comes_back
            a_user_whom_a_frozen_id_kept_out_comes_back_as_they_are
            a_frozen_widening_loses_no_later_row;
        names:
            each_key_has_a_column_of_its_own_for_good
            columns_from_before_the_owners_keep_their_keys
            a_table_from_before_the_owners_goes_to_the_event_that_spells_it
            each_event_name_has_a_table_of_its_own
            names_can_keep_the_letters_of_every_script;
        people:
            of_two_events_with_one_id_the_loser_is_rejected_whole
            a_trait_is_cleared_however_it_has_been_spelled
            users_follow_the_time_of_the_event_and_can_be_cleared;
        upkeep:
            only_the_current_writer_forgets_load_records
            a_trial_load_leaves_nothing
            rejects_are_read_in_pages_marked_and_deleted;
        faults:
            a_lost_reply_to_a_commit_doubles_nothing
            a_stale_writer_changes_nothing
            a_failing_table_holds_up_no_other
            a_damaged_file_is_named_and_never_marked_loaded;
    }
    // These change the tables by hand, in SQL.
    with_sql: {
        dedup: users_follow_the_columns_that_a_user_gives_them;
        schema: a_users_own_alter_is_honoured version_1_of_our_tables_still_opens;
        retyping: a_retype_that_died_midway_loses_no_value a_retype_keeps_corrections_by_hand;
        widening:
            a_column_that_the_user_made_an_integer_is_cut
            views_and_comments_outlive_a_widening;
        people:
            a_replaced_row_keeps_the_columns_that_the_user_added;
        takeover:
            rudderstacks_tables_are_taken_over;
        upkeep: rows_deleted_by_hand_are_named_by_their_offsets;
        faults: a_refused_row_is_isolated_and_replaces_nothing;
    }
}
